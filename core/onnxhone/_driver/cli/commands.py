"""The commands."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from onnxhone import __version__
from onnxhone._driver.cli import options, progress, proving
from onnxhone._model import deferring

_EXAMPLES = """\b
Examples:
  onnxhone model.onnx better.onnx
  onnxhone model.onnx better.onnx --verify --report report.html
  onnxhone model.onnx better.onnx --backend onnxruntime
  onnxhone model.onnx static.onnx --dim batch=1 --max-float-type float16
  onnxhone explain model.onnx SlicesSplit
"""


@click.group(
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=_EXAMPLES,
)
@click.version_option(__version__, message="%(prog)s %(version)s")
def onnxhone() -> None:
    """Make ONNX models smaller and faster.

    `onnxhone IN OUT` is short for `onnxhone optimize IN OUT`; `onnxhone optimize --help` lists its
    options.
    """


onnxhone.add_command(proving.prove)


@onnxhone.command(epilog=_EXAMPLES)
@click.argument("source", metavar="IN")
@click.argument("target", metavar="OUT")
@options.rewriting
@options.narrowing
@options.tuning
@click.option(
    "--no-annotations", is_flag=True, help="Leave out the types and shapes of inner values."
)
@click.option("--external-data", is_flag=True, help="Write the weights to a file beside OUT.")
@click.option(
    "--verify/--no-verify",
    default=None,
    help="Compare with IN before writing: in ONNX Runtime, and on the backend's engine.",
)
@options.comparing
@options.check_command
@options.time_limit
@click.option("--report", metavar="FILE", help="Write a report, as .json or .html.")
@click.option("--quiet", "-q", is_flag=True, help="Print only warnings and errors.")
def optimize(
    source: str, target: str, external_data: bool, quiet: bool, no_annotations: bool, **given: Any
) -> None:
    """Optimize the model IN and write it to OUT. Both may be folders."""
    deferring.import_onnx_ir()
    from onnxhone._driver.api import write
    from onnxhone._driver.plan import Settings
    from onnxhone._driver.report.text import summaries, summary

    settings = Settings.of(
        {**given, "annotations": not no_annotations, "feeds": given["feeds"] or None}
    )
    with progress.shown(quiet) as show:
        if source and Path(source).is_dir():
            from onnxhone._driver.folders import write_folder

            text = summaries(
                write_folder(Path(source), Path(target), external_data, settings, show)
            )
        else:
            text = summary(write(source, Path(target), external_data, settings, show))
    if not quiet:
        _print(text)


@onnxhone.command()
@options.as_json
@click.option("--strict", is_flag=True, help="End with an error if a pack cannot be loaded.")
@click.option("--options", "settings", is_flag=True, help="List the packs' options instead.")
def patterns(as_json: bool, strict: bool, settings: bool) -> None:
    """List the installed patterns, with their packs and identities."""
    from onnxhone._driver.report.catalogue import catalogue
    from onnxhone._driver.report.text import table
    from onnxhone._rewrite.run import Run

    packs = Run(strict).packs.all()
    if settings:
        declared = [
            {"name": f"{pack.name}.{option.name}", "default": option.default, "help": option.help}
            for pack in packs
            for option in pack.options
        ]
        lines = [("option", "default", "meaning"), *([*map(str, o.values())] for o in declared)]
        _print(json.dumps(declared, indent=1) if as_json else table(lines, 3))
        return
    rows = catalogue(packs)
    cells = [
        (row["pack"] + "*" * (not row["default"]), row["name"], row["identity"]) for row in rows
    ]
    note = "\n\n* not in default: add it with --patterns default+PACK"
    note = "" if all(row["default"] for row in rows) else note
    text = table([("pack", "pattern", "identity"), *cells], 3) + note
    _print(json.dumps(rows, indent=1) if as_json else text)


@onnxhone.command()
@options.as_json
def backends(as_json: bool) -> None:
    """List the installed backends."""
    from onnxhone._driver.report.text import table
    from onnxhone._rewrite.run import Run
    from onnxhone._target.backends.finding import listing

    rows = listing(Run().packs)
    cells = [
        (
            row["name"],
            f"run on {row['tested']}" if row["tested"] else "not run here",
            row["description"] or "",
        )
        for row in rows
    ]
    text = table([("backend", "tested", "engine"), *cells], 3)
    _print(json.dumps(rows, indent=1) if as_json else text)


@onnxhone.command()
@click.argument("model")
@click.argument("pattern")
@options.rewriting
def explain(model: str, pattern: str, **given: Any) -> None:
    """Show where PATTERN fires on MODEL, or why it does not."""
    from onnxhone._driver import api

    _print(str(api.explain(model, pattern, **given)))


@onnxhone.command()
@click.argument("original", metavar="A")
@click.argument("other", metavar="B")
@options.comparing
@options.engine
@options.time_limit
@options.as_json
def verify(original: str, other: str, as_json: bool, **given: Any) -> int:
    """Check that B gives the results of A, in ONNX Runtime or on a backend's engine."""
    from onnxhone._driver.plan import Settings
    from onnxhone._driver.report import data
    from onnxhone._driver.verifying import compare

    settings = Settings.of({**given, "feeds": given["feeds"] or None})
    with progress.shown(quiet=False) as show:
        found = compare(original, other, settings, show)
    _print(json.dumps(data.verification(found), indent=1) if as_json else str(found))
    return 0 if found.agree else 1


@onnxhone.command()
@click.argument("model")
@click.argument("target", metavar="OUT")
@options.engine
@options.check_command
@options.feeds
@options.time_limit
def reduce(model: str, target: str, **given: Any) -> None:
    """Write the smallest part of MODEL that an engine fails on, and its inputs as an .npz file."""
    from onnxhone._driver import api
    from onnxhone._driver.plan import Settings
    from onnxhone._driver.report.text import printable

    settings = Settings.of({**given, "feeds": given["feeds"] or None})
    with progress.shown(quiet=False) as show:
        said = api.reduce(Path(model), Path(target), settings, show)
    _print("\n".join(map(printable, said.splitlines())))


@onnxhone.command()
@click.argument("model")
@click.argument("other", required=False)
@options.as_json
@click.option("--backend", metavar="NAME", help="List what it refuses, and what can be lowered.")
@click.option("--strict", is_flag=True, help="Exit with 1 if refused nodes would be left.")
def inspect(model: str, other: str | None, as_json: bool, backend: str | None, strict: bool) -> int:
    """Describe MODEL, or two models side by side, without reading their weights."""
    from onnxhone._driver.report import inspection
    from onnxhone._model.io.reading import read

    if strict and backend is None:
        raise click.UsageError("--strict needs a --backend")
    found = [inspection.describe(read(path), path) for path in filter(None, (model, other))]
    if backend is not None:
        from onnxhone._driver.api import fitness

        found = [{**one, "backend": fitness(one["path"], backend)} for one in found]
    _print(
        json.dumps(found if other else found[0], indent=1) if as_json else inspection.as_text(found)
    )
    return int(strict and any(one["backend"]["left"] for one in found))


@onnxhone.command("new-pack")
@click.argument("name")
def new_pack(name: str) -> None:
    """Write a folder NAME with a pack that installs and has passing tests."""
    from onnxhone._driver.cli.scaffold import write_pack

    _print(write_pack(Path(name)))


def _print(text: str) -> None:
    """A console that lacks a character of some name shows an escape for it."""
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding))
