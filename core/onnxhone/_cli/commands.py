"""The commands."""

import contextlib
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from onnxhone import __version__
from onnxhone._cli import deferring, options

_EXAMPLES = """\b
Examples:
  onnxhone model.onnx better.onnx
  onnxhone model.onnx better.onnx --verify --report report.html
  onnxhone model.onnx better.onnx --target-opset 23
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


@onnxhone.command(epilog=_EXAMPLES)
@click.argument("source", metavar="IN")
@click.argument("target", metavar="OUT")
@options.rewriting
@options.narrowing
@click.option(
    "--no-annotations", is_flag=True, help="Leave out the types and shapes of inner values."
)
@click.option("--external-data", is_flag=True, help="Write the weights to a file beside OUT.")
@click.option("--verify", is_flag=True, help="Compare with IN in ONNX Runtime before writing.")
@options.comparing
@click.option("--report", metavar="FILE", help="Write a report, as .json or .html.")
@click.option("--quiet", "-q", is_flag=True, help="Print only warnings and errors.")
def optimize(
    source: str, target: str, external_data: bool, quiet: bool, no_annotations: bool, **given: Any
) -> None:
    """Optimize the model IN and write it to OUT."""
    deferring.import_onnx_ir()
    from onnxhone._api import Job
    from onnxhone._report.text import summary

    job = Job(source, {**given, "annotations": not no_annotations, "feeds": given["feeds"] or None})
    with (
        contextlib.nullcontext(job.run.progress)
        if quiet or not sys.stderr.isatty()
        else _progress_bar() as show
    ):
        job.run.progress = show
        report = job.write(Path(target), external_data)
    if not quiet:
        _print(summary(report))


@onnxhone.command()
@options.as_json
@click.option("--strict", is_flag=True, help="End with an error if a pack cannot be loaded.")
def patterns(as_json: bool, strict: bool) -> None:
    """List the installed patterns, with their packs and identities."""
    from onnxhone._engine.run import Run
    from onnxhone._packs.discovery import Installed
    from onnxhone._report.catalogue import catalogue
    from onnxhone._report.text import table

    rows = catalogue(Installed(Run(strict).complain).all())
    cells = [
        (row["pack"] + "*" * (not row["default"]), row["name"], row["identity"]) for row in rows
    ]
    note = (
        ""
        if all(row["default"] for row in rows)
        else "\n\n* not in default: add it with --patterns default+PACK"
    )
    _print(
        json.dumps(rows, indent=1)
        if as_json
        else table([("pack", "pattern", "identity"), *cells], 3) + note
    )


@onnxhone.command()
@click.argument("model")
@click.argument("pattern")
@options.rewriting
def explain(model: str, pattern: str, **given: Any) -> None:
    """Show where PATTERN fires on MODEL, or why it does not."""
    from onnxhone import _api

    _print(str(_api.explain(model, pattern, **given)))


@onnxhone.command()
@click.argument("original", metavar="A")
@click.argument("other", metavar="B")
@options.comparing
def verify(original: str, other: str, feeds: tuple[str, ...], **tolerances: Any) -> int:
    """Check in ONNX Runtime that B gives the results of A."""
    from onnxhone import _api

    verification = _api.verify(original, other, feeds=feeds or None, **tolerances)
    _print(str(verification))
    return 0 if verification.agree else 1


@onnxhone.command()
@click.argument("model")
@click.argument("other", required=False)
@options.as_json
def inspect(model: str, other: str | None, as_json: bool) -> None:
    """Describe MODEL, or two models side by side, without reading their weights."""
    from onnxhone._io.reading import read
    from onnxhone._report import inspection

    found = [inspection.describe(read(path), path) for path in filter(None, (model, other))]
    _print(
        json.dumps(found if other else found[0], indent=1) if as_json else inspection.as_text(found)
    )


@onnxhone.command("new-pack")
@click.argument("name")
def new_pack(name: str) -> None:
    """Write a folder NAME with a pack that installs and has passing tests."""
    from onnxhone._cli.scaffold import write_pack

    _print(write_pack(Path(name)))


def _print(text: str) -> None:
    """A console that lacks a character of some name shows an escape for it."""
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding))


@contextlib.contextmanager
def _progress_bar() -> Iterator[Callable[[str, int], None]]:
    from rich import console, progress

    columns = (
        "{task.description}",
        progress.BarColumn(),
        "{task.completed} rewrites",
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task("reading", total=None)
        yield lambda stage, rewrites: bar.update(task, description=stage, completed=rewrites)
