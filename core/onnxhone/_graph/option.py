"""A setting that a pack declares."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from onnxhone._errors import Error

T = TypeVar("T", bool, int, float, str)
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclass(frozen=True, eq=False)
class Option(Generic[T]):
    """For the hook `onnxhone_options`. It has the type of its default; `g.get_option` reads it."""

    name: str
    default: T
    help: str = ""

    def parse(self, given: Any, shown: str) -> Any:
        """A value from Python, a backend's file or the command line, in this option's type."""
        kind = type(self.default)
        try:
            if isinstance(given, str):
                return _TRUTH[given.lower()] if kind is bool else kind(given)
            if type(given) is kind or (kind is float and type(given) is int):
                return kind(given)
        except (KeyError, ValueError):
            pass
        raise Error(f"the option {shown} is of type {kind.__name__}, unlike {given!r}")
