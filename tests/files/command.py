"""Two ways to run the command: in this process, which is quick, and in a capped one."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from onnxhone._driver.cli import main

OPTIONS = ["--patterns", "cleanup+fusions"]
SECONDS = 30
MEMORY_BYTES = 4 << 30
FILE_BYTES = 50_000_000

try:
    import resource
except ImportError:
    set_caps = None
else:

    def set_caps():
        resource.setrlimit(resource.RLIMIT_FSIZE, (FILE_BYTES, FILE_BYTES))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(ValueError):  # macOS refuses to cap the address space.
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))


class Outcome(NamedTuple):
    status: int
    stdout: str
    stderr: str


def run_in_process(source: Path, target: Path, capsys: pytest.CaptureFixture[str]) -> Outcome:
    capsys.readouterr()
    status = main([str(source), str(target), *OPTIONS])
    return Outcome(status, *capsys.readouterr())


def run_capped(source: Path, target: Path) -> Outcome:
    """For files on which a missing guard would exhaust the memory, the disk or the stack."""
    done = subprocess.run(
        [sys.executable, "-m", "onnxhone", str(source), str(target), *OPTIONS],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        # Each BLAS thread reserves address space, which would tie the cap to the number of cores.
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=set_caps,
        timeout=SECONDS,
        check=False,
    )
    return Outcome(done.returncode, done.stdout, done.stderr)
