"""Showing what a long run is doing."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

import click

_PATIENCE = 10  # Seconds of silence that a log is allowed.


@contextlib.contextmanager
def shown(quiet: bool) -> Iterator[Callable[[str, int], None] | None]:
    """A bar on a terminal; elsewhere a line now and then, once the run has taken a while."""
    if quiet or not sys.stderr.isatty():
        yield None if quiet else _Log()
        return
    from rich import console, progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        "{task.completed} rewrites",
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task("reading", total=None)
        yield lambda stage, rewrites: bar.update(task, description=stage, completed=rewrites)


class _Log:
    def __init__(self) -> None:
        self._last = time.monotonic()

    def __call__(self, stage: str, rewrites: int) -> None:
        is_slow_kind = stage.startswith(("verifying", "tuning", "looking", "proving"))
        if is_slow_kind and time.monotonic() - self._last > _PATIENCE:
            self._last = time.monotonic()
            click.echo(stage, err=True)
