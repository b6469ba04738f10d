"""What onnxhone raises and warns."""

import difflib
from collections.abc import Iterable


class Error(Exception):
    """Something a user can cause and mend: a bad file, option, pack or rule."""


class VerificationError(Error):
    """The optimized model does not give the original's results."""


class NoMatch(Exception):
    """Ends a match, or declines a rewrite. `require` raises it, as does a query of the unknown."""

    def __init__(
        self, reason: str = "a requirement is not met", location: str = "", remedy: str = ""
    ) -> None:
        super().__init__(f"{reason}; try {remedy}" if remedy else reason)
        self.location, self.remedy = location, remedy


class ModelWarning(UserWarning):
    """The result was written as asked, but has a limit that the original did not have."""


class PackWarning(UserWarning):
    """A pack or a pattern misbehaved, and the run went on without it."""


def nearest_name(name: str, known: Iterable[str], cutoff: float = 0.5) -> str | None:
    """The known name that is most like this one, if any is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in sorted(known)}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[nearest[0]] if nearest else None


def suggestion(name: str, known: Iterable[str], cutoff: float = 0.5) -> str:
    """The end of a message about an unknown name."""
    nearest = nearest_name(name, known, cutoff)
    return f"; did you mean {nearest!r}?" if nearest else ""


def one_line(error: BaseException) -> str:
    """A foreign exception, fit to be quoted in a message."""
    return " ".join(f"{type(error).__name__}: {error}".split())[:400]
