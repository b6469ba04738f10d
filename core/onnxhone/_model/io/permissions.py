"""Who may read a file that is written."""

import contextlib
import os
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO


def create(path: Path, former: Path, sources: Sequence[Path]) -> BinaryIO:
    """A new file with the owner and mode of `former`, if that exists.

    From its first byte on, it is closed to those who cannot read all the `sources`.
    """
    statuses = (source.stat() for source in sources if source.exists())
    private = [status for status in statuses if not status.st_mode & stat.S_IROTH]
    old = former.stat() if former.exists() and not former.is_symlink() else None
    like = old or next(iter(private), None)
    path.touch(0o600 if like else 0o666, exist_ok=False)
    file = path.open("wb")
    if like is None:
        return file
    with contextlib.suppress(OSError, AttributeError):  # It takes a privilege, and Unix.
        os.chown(path, -1, like.st_gid)
        os.chown(path, old.st_uid if old else -1, -1)
    mode = old.st_mode if old else 0o640
    for status in private:
        is_shared = status.st_mode & stat.S_IRGRP and status.st_gid == path.stat().st_gid
        mode &= 0o770 if is_shared else 0o700
    with contextlib.suppress(OSError):  # Some file systems have no modes.
        path.chmod(stat.S_IMODE(mode))
    return file
