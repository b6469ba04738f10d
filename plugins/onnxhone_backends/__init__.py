"""The `backends` pack: a file for each engine that says what it runs, and what pays there."""

from pathlib import Path

import onnxhone


@onnxhone.hookimpl(optionalhook=True)
def onnxhone_backends() -> list[Path]:
    return sorted(Path(__file__).parent.glob("*.toml"))
