"""The list of installed patterns."""

from collections.abc import Iterable
from typing import Any

from onnxhone._rewrite.packs.discovery import Pack


def catalogue(packs: Iterable[Pack]) -> list[dict[str, Any]]:
    return [
        {
            "name": pattern.name,
            "pack": pack.name,
            "identity": pattern._identity(),
            "default": not pack.opt_in,
            "roots": pattern._root_names(),
            "priority": int(pattern.priority),
            "min_opset": pattern.min_opset,
        }
        for pack in packs
        for pattern in pack.patterns
    ]
