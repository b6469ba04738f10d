"""Run a command and measure its CPU time and peak memory.

A child's peak memory begins at its parent's, so a process that measures must stay small: neither
it nor this module may import onnx or numpy.
"""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TIME_LIMIT_S = 1200
MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Run:
    """What a process used and printed. `failure` is empty if it ended well."""

    seconds: float
    peak_mb: float
    stdout: str
    failure: str


def module(name: str, *arguments: str | Path) -> Command:
    """The command that runs a module in this interpreter. Paths become absolute."""
    resolved = (item.absolute() if isinstance(item, Path) else item for item in arguments)
    return [sys.executable, "-m", name, *resolved]


def measure(command: Command) -> Run:
    """Run `command` to its end. The time is user plus system, over all threads."""
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        process = subprocess.Popen(
            command, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
        )
        deadline = threading.Timer(TIME_LIMIT_S, process.kill)
        deadline.daemon = True
        deadline.start()
        _, status, usage = os.wait4(process.pid, 0)
        deadline.cancel()
        process.returncode = os.waitstatus_to_exitcode(status)
        stdout.seek(0)
        stderr.seek(0)
        return Run(
            seconds=usage.ru_utime + usage.ru_stime,
            peak_mb=usage.ru_maxrss * MAXRSS_UNIT / 1e6,
            stdout=stdout.read().decode(errors="replace"),
            failure=_failure(process.returncode, stderr.read().decode(errors="replace")),
        )


def run_or_exit(command: Command) -> None:
    """Run a step without which the benchmark cannot go on."""
    if failure := measure(command).failure:
        sys.exit(f"error: {' '.join(map(str, command))}: {failure}")


def _failure(status: int, stderr: str) -> str:
    if status < 0:
        return f"killed by {signal.Signals(-status).name}"
    last_line = stderr.strip().rpartition("\n")[2]
    return f"exit {status}: {last_line[:300]}" if status else ""
