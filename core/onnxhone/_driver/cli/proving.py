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
    "reason": "the process died; ONNX Runtime crashes on some invalid models",
    "assumes": (),
}


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@options.as_json
@click.option("--long", is_flag=True, help="Try more instances, and larger ones.")
@click.option(
    "--mutate", is_flag=True, help="Leave out each guard of each rule, and expect a refutation."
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
    from onnxhone._driver.report.text import printable

    rows = []
    for row in _rows(names, long, mutate, jobs or os.cpu_count() or 1):
        rows.append(row)
        guard = f" without the guard at {row['guard']}" if "guard" in row else ""
        reason = row["reason"].partition("\n")[0] if mutate else row["reason"]
        line = f"{row['verdict']:8} {row['pack']}:{row['name']}{guard}: {reason}"
        click.echo("\n".join(map(printable, line.splitlines())), err=as_json)
    counts = Counter(row["verdict"] for row in rows)
    totals = ", ".join(
        f"{counts[verdict]} {verdict}" for verdict in ("proved", "refuted", "unknown")
    )
    click.echo(json.dumps(rows, indent=1) if as_json else totals)
    return int(counts["refuted"] < len(rows) if mutate else counts["refuted"] > 0)


def _rows(names: tuple[str, ...], long: bool, mutate: bool, jobs: int) -> Iterator[Row]:
    work = functools.partial(_prove, names, long, mutate)
    entries, done = _entries(names)[1], 0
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

    from onnxhone._check.prove import proof

    gc.enable()  # Unlike optimizing, this makes and drops thousands of graphs.
    (packs, entries), start = _entries(names), time.process_time()
    given = entries[index], packs, proof.LARGE if long else proof.SMALL
    found = list(proof.mutants(*given)) if mutate else [("", proof.Prover(*given).prove())]
    keys = ("name", "pack", "verdict", "instances", "reason", "assumes")
    return [
        {key: getattr(one, key) for key in keys}
        | (
            {"guard": os.path.basename(place)}
            if mutate
            else {"seconds": round(time.process_time() - start, 2)}
        )
        for place, one in found
    ]
