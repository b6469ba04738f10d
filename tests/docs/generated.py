"""The parts of the docs that are made from the code. `make catalogue` writes them."""

import re
from pathlib import Path

import onnxhone_cleanup
import onnxhone_fusions
import onnxhone_ort
from onnxhone._patterns.syntax import TABLE

DOCS = Path(__file__).parents[2] / "docs"
PACKS = {"cleanup": onnxhone_cleanup, "fusions": onnxhone_fusions, "onnxruntime": onnxhone_ort}


def table(head, rows):
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines
    )


def catalogue():
    sections = []
    for name, pack in PACKS.items():
        rows = [
            (f"`{p.name}`", f"`{p._identity()}`", str(p.min_opset or ""))
            for p in pack.onnxhone_patterns()
        ]
        sections.append(f"## {name}\n\n{table(('pattern', 'identity', 'from opset'), rows)}")
    return "\n\n".join(sections)


def operators():
    rows = [(f"`{s.python}`", s.meaning if s.build else f"an error: {s.meaning}") for s in TABLE]
    return table(("Python", "in a rule"), rows)


def pages():
    """Each page as it should be."""
    for name, make in {"catalogue.md": catalogue, "patterns.md": operators}.items():
        before, _, after = re.split(
            r"(?s)(?<=<!-- generated -->\n)(.*)(?=<!-- end -->)", (DOCS / name).read_text("utf-8")
        )
        yield DOCS / name, f"{before}{make()}\n{after}"


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text, "utf-8")
