"""The parts of the docs that are made from the code. `make catalogue` writes them."""

import json
import re
import sys
from pathlib import Path

import onnxhone_cleanup
import onnxhone_demand
import onnxhone_fusions
import onnxhone_lowering
import onnxhone_ml
import onnxhone_ort.cpu
import onnxhone_ort.gpu
from onnxhone._rewrite.patterns.protocol import listed
from onnxhone._rewrite.patterns.syntax import TABLE

DOCS = Path(__file__).parents[2] / "docs"
PACKS = {
    "cleanup": onnxhone_cleanup,
    "fusions": onnxhone_fusions,
    "demand": onnxhone_demand,
    "ml": onnxhone_ml,
    "onnxruntime": onnxhone_ort,
    "onnxruntime-cpu": onnxhone_ort.cpu,
    "onnxruntime-gpu": onnxhone_ort.gpu,
    "lowering": onnxhone_lowering,
}
HEAD = ("pattern", "identity", "from opset", "assumes", "verdict")


def table(head, rows):
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines
    )


def verdicts():
    """Those that the catalogue holds."""
    found, pack = {}, ""
    for line in (DOCS / "catalogue.md").read_text("utf-8").splitlines():
        pack = line.removeprefix("## ") if line.startswith("## ") else pack
        if row := re.fullmatch(r"\| `(\w+)` \|.* \| (.*) \|", line):
            found[f"{pack}:{row[1]}"] = row[2]
    return found


def proved(rows):
    """The verdicts in the output of `onnxhone prove --json`."""

    def cell(row):
        """Of what was left out, only the kinds: lines and instances change with every edit."""
        reason = row["reason"].splitlines()[0]
        if row["verdict"] == "tested":
            reason = ", ".join(dict.fromkeys(filter(None, map(_gap, reason.split("; ")))))
        return row["verdict"] + (row["verdict"] != "proved") * f": {reason}"

    return {f"{row['pack']}:{row['name']}": cell(row) for row in rows}


def _gap(text):
    kinds = {
        "never ran": "lines",
        "never tried": "choices",
        "no schema": "choices",
        "inputs": "inputs",
    }
    kinds |= {"constants": "constants", "it is exact": "tolerance", "the solver cannot": "inputs"}
    return next((kind for start, kind in kinds.items() if text.startswith(start)), None)


def catalogue(found):
    sections = []
    for name, pack in PACKS.items():
        rows = [
            (
                f"`{p.name}`",
                f"`{p._identity()}`",
                str(p.min_opset or ""),
                ", ".join(sorted(listed(p.assumes))),
                found.get(f"{name}:{p.name}", "not tried"),
            )
            for p in pack.onnxhone_patterns()
        ]
        sections.append(f"## {name}\n\n{table(HEAD, rows)}")
    return "\n\n".join(sections)


def operators():
    rows = [(f"`{s.python}`", s.meaning if s.build else f"an error: {s.meaning}") for s in TABLE]
    return table(("Python", "in a rule"), rows)


def pages(proofs=()):
    """Each page as it should be. A pattern that is not among `proofs` keeps its verdict."""
    made = {"catalogue.md": catalogue(verdicts() | proved(proofs)), "patterns.md": operators()}
    for name, text in made.items():
        before, _, after = re.split(
            r"(?s)(?<=<!-- generated -->\n)(.*)(?=<!-- end -->)", (DOCS / name).read_text("utf-8")
        )
        yield DOCS / name, f"{before}{text}\n{after}"


if __name__ == "__main__":
    for path, text in pages(json.load(sys.stdin)):
        path.write_text(text, "utf-8")
