"""`--check-command`: any converter as an engine, which accepts a model by exit status 0."""

import collections
import functools
import shlex
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from onnxhone._check.running.processes import ending
from onnxhone._errors import Error

_PLACE = "{model}"
_LAST_LINES, _LAST_WORDS = 3, 300  # Of its output: lines, and characters.


def words_of(command: str | Sequence[str]) -> list[str]:
    try:
        words = shlex.split(command) if isinstance(command, str) else list(map(str, command))
    except ValueError as error:
        raise Error(f"cannot split the check command into words: {error}") from error
    if not any(_PLACE in word for word in words):
        raise Error(f"the check command must say with {_PLACE} where the model's path goes")
    if shutil.which(words[0]) is None:
        raise Error(f"cannot run the check command: there is no program {words[0]!r}")
    return words


def opener(words: Sequence[str], limit: float) -> Callable[[Path], Any]:
    return functools.partial(_run, words, limit)


def _run(words: Sequence[str], limit: float, path: Path) -> Callable[[Any], None]:
    # Into a file, since a pipe would be held open by whatever the command leaves running.
    with path.with_name("output").open("w+", errors="replace") as output:
        given = [word.replace(_PLACE, str(path)) for word in words]
        status = subprocess.call(given, stdout=output, stderr=output, timeout=limit)
        output.seek(0)
        if status:
            last = collections.deque(filter(str.strip, output), _LAST_LINES)
            raise RuntimeError(f"it ended with {ending(status)}: {' '.join(last)[-_LAST_WORDS:]}")
    return lambda feeds: None
