"""The command `prove`."""

import concurrent.futures
import functools
import json
import multiprocessing
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures.process import BrokenProcessPool
from typing import Any

import click

from onnxhone._driver.cli import options

Row = dict[str, Any]
_DIED: Row = {
    "verdict": "unknown",
    "instances": 0,
    "reason": "the process died",
    "assumes": (),
}
_CAUGHT = set[Any]()  # The mutants that this process has seen caught, in one command.


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@options.as_json
@click.option("--long", is_flag=True, help="Try more instances, and larger ones.")
@click.option(
    "--mutate", is_flag=True, help="Plant slips in the code, and expect each to be caught."
)
@click.option(
    "--jobs",
    "-j",
    type=click.IntRange(1),
    metavar="N",
    help="Processes; by default one for each core.",
)
def prove(names: tuple[str, ...], as_json: bool, long: bool, mutate: bool, jobs: int | None) -> int:
    """Prove the named packs and patterns, or all that are installed."""
    from onnxhone._check.prove.mutation import OUTCOMES
    from onnxhone._check.prove.proof import VERDICTS

    rows, verdicts = list[Row](), OUTCOMES if mutate else VERDICTS
    for row in _rows(names, long, mutate, jobs or os.cpu_count() or 1):
        rows.append(row)
        if not mutate or "guard" not in row:
            _show(row, as_json)
    if mutate:  # Patterns share code, and a mutant is caught if any of them catches it.
        best = sorted(
            (r for r in rows if "guard" in r), key=lambda r: -OUTCOMES.index(r["verdict"])
        )
        mutants = {(row["file"], row["line"], row["column"], row["mutation"]): row for row in best}
        rows = [*(row for row in rows if "guard" not in row), *map(mutants.get, sorted(mutants))]  # type: ignore[list-item]
        for row in (row for row in rows if row["verdict"] == "survived"):
            _show(row, as_json)
    counts = Counter(row["verdict"] for row in rows)
    totals = ", ".join(f"{counts[verdict]} {verdict}" for verdict in verdicts)
    click.echo(json.dumps(rows, indent=1) if as_json else totals)
    return int(bool(counts["survived"] + counts["unknown"] if mutate else counts["refuted"]))


def _show(row: Row, is_aside: bool) -> None:
    from onnxhone._driver.report.text import printable

    mutant = f" with {row['mutation']} at {row['guard']}" if "guard" in row else ""
    line = f"{row['verdict']:8} {row['pack']}:{row['name']}{mutant}: {row['reason']}"
    click.echo("\n".join(map(printable, line.splitlines())), err=is_aside)


def _rows(names: tuple[str, ...], long: bool, mutate: bool, jobs: int) -> Iterator[Row]:
    work = functools.partial(_prove, names, long, mutate)
    entries, done = _entries(names)[1], 0
    _CAUGHT.clear()
    if min(jobs, len(entries)) < 2:
        yield from (row for index in range(len(entries)) for row in work(index))
        return
    while done < len(entries):
        try:
            for rows in _in_processes(work, range(done, len(entries)), jobs):
                yield from rows
                done += 1
        except BrokenProcessPool:  # Any running one may be to blame, so the first is tried alone.
            try:
                (rows,) = _in_processes(work, range(done, done + 1), 1)
            except BrokenProcessPool:
                rows = [{"name": entries[done].name, "pack": entries[done].pack} | _DIED]
            yield from rows
            done += 1


def _in_processes(work: Callable[[int], list[Row]], some: range, jobs: int) -> Iterator[list[Row]]:
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(min(jobs, len(some)), context) as pool:
        yield from pool.map(work, some)


def _entries(names: tuple[str, ...]) -> tuple[Any, list[Any]]:
    from onnxhone._rewrite.run import Run
    from onnxhone._target.selecting import select

    packs = Run(strict=bool(names)).packs
    found = select(list(names or (pack.name for pack in packs.all())), (), packs).patterns
    return packs, sorted(found, key=lambda entry: entry.pack)


def _prove(names: tuple[str, ...], long: bool, mutate: bool, index: int) -> list[Row]:
    import gc

    from onnxhone._target.passes.pipeline import seldom_collecting

    gc.enable()  # Unlike optimizing, this makes and drops thousands of graphs.
    with seldom_collecting():  # And it keeps thousands, which each full collection goes through.
        return _judged(names, long, mutate, index)


def _judged(names: tuple[str, ...], long: bool, mutate: bool, index: int) -> list[Row]:
    from onnxhone._check.prove import mutation, proof

    (packs, entries), start = _entries(names), time.perf_counter()
    entry, bounds = entries[index], proof.LARGE if long else proof.SMALL
    if not mutate:
        found = proof.Prover(entry, packs, bounds).prove()
        keys = ("name", "pack", "verdict", "instances", "reason", "assumes")
        seconds = round(time.perf_counter() - start, 2)
        return [{key: getattr(found, key) for key in keys} | {"seconds": seconds}]
    rows = []
    for mutant, verdict, reason in mutation.outcomes(entry, packs, bounds, _CAUGHT):
        _CAUGHT.update([mutant.key] * (verdict in mutation.OUTCOMES[:3]))
        rows.append(
            {"name": entry.name, "pack": entry.pack, "verdict": verdict}
            | {"reason": reason.partition("\n")[0], "guard": os.path.basename(str(mutant.place))}
            | {"file": mutant.place.file, "line": mutant.place.number, "column": mutant.column}
            | {"mutation": mutant.text}
        )
    return rows
