"""Reading a folder of models and other files, and writing one that appears whole or not at all."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from onnxhone._errors import Error
from onnxhone._model.io import reading, writing

_WORK = ".onnxhone-"


class Contents(NamedTuple):
    """Paths from the folder. The models' data files are not among the `others`."""

    models: list[Path]
    others: list[Path]


def contents(folder: Path, but: Path) -> Contents:
    """Links are followed, as the Hugging Face cache holds nothing else. `but` is left out."""
    files = sorted(_files(folder, {but.resolve()} - {folder.resolve()}))
    models = [file for file in files if file.suffix.lower() == ".onnx"]
    data = {place.resolve() for model in models for place in reading.data_files(model)}
    others = [file for file in files if file not in models and file.resolve() not in data]
    return Contents(*([file.relative_to(folder) for file in some] for some in (models, others)))


def _files(folder: Path, closed: set[Path]) -> Iterator[Path]:
    closed = closed | {folder.resolve()}
    for entry in folder.iterdir():
        if not entry.is_dir():
            yield entry
        elif entry.name == ".git" or entry.name.startswith(_WORK):
            continue  # Git's index would not describe the copy.
        elif entry.resolve() not in closed:
            yield from _files(entry, closed)


def mirrored(source: Path, stage: Path, name: Path) -> Path:
    """The place of a file in `stage`. Its folders are as private as those in `source`."""
    for parent in reversed(name.parents):
        (stage / parent).mkdir((source / parent).stat().st_mode | 0o700, exist_ok=True)
    return stage / name


@contextlib.contextmanager
def staged(target: Path) -> Iterator[Path]:
    """A path for a new folder. If all goes well, its files then move into `target`."""
    if target.exists() and not target.is_dir():
        raise Error(f"cannot write {target}: it is a file; give the name of a folder")
    if not (home := target if target.exists() else target.parent).is_dir():
        raise Error(f"cannot write {target}: the folder {home} does not exist")
    with tempfile.TemporaryDirectory(".tmp", _WORK, home) as work:
        yield (stage := Path(work, "new"))
        if not target.exists():
            stage.rename(target)
            return
        names = [file.relative_to(stage) for file in _files(stage, set())]
        replaced = {target / name: reading.data_files(target / name) for name in names}
        for name in names:
            _check_spared(target / name, [*replaced])
        _move(stage, target, names, Path(work))
    for model, data in replaced.items():
        with contextlib.suppress(OSError):
            writing.remove_unused(data, model, ())


def _check_spared(place: Path, replaced: Sequence[Path]) -> None:
    if place.exists():
        writing.check_target(place)
        staying = (other for other in place.parent.glob("*.onnx") if other not in replaced)
        writing.check_spared(place, staying, is_model=False)


def _move(stage: Path, target: Path, names: Sequence[Path], aside: Path) -> None:
    with contextlib.ExitStack() as undo:
        for number, name in enumerate(names):
            for parent in (
                parent for parent in name.parents[::-1] if not (target / parent).exists()
            ):
                (target / parent).mkdir((stage / parent).stat().st_mode)
                undo.callback((target / parent).rmdir)
            new, place, old = stage / name, target / name, aside / str(number)
            if place.exists():
                new.chmod(new.stat().st_mode & place.stat().st_mode)
            if os.path.lexists(place):
                place.rename(old)
                undo.callback(old.replace, place)
            shutil.move(new, place)
            undo.callback(place.unlink)
        undo.pop_all()
