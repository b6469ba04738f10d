"""What a verification found."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple


class Check(NamedTuple):
    """One output on one set of inputs. Errors are relative to the output's largest magnitude.

    An `inner` one is of a stretch of the graph that was fed the original's values.
    """

    output: str
    inputs: int
    error: float
    tolerance: float
    fault: str = ""
    inner: bool = False

    @property
    def passed(self) -> bool:
        return not self.fault and self.error <= self.tolerance

    def __str__(self) -> str:
        measured = f"is off by {self.error:.2g}, where {self.tolerance:.2g} is allowed"
        return f"{self.output!r} {self.fault or measured} (input set {self.inputs})"


@dataclass
class Verification:
    checks: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    blame: list[str] = field(default_factory=list)  # The notes that say why they differ.

    @property
    def agree(self) -> bool:
        return all(check.passed for check in self.checks)

    def __bool__(self) -> bool:
        return self.agree

    def __str__(self) -> str:
        outputs = [check for check in self.checks if not check.inner]
        worst = max(outputs, key=lambda check: check.error)
        largest = f"the largest error of an output is {worst.error:.2g}"
        if failed := [check for check in self.checks if not check.passed]:
            more = f", and {len(failed) - 1} more checks fail" if failed[1:] else ""
            shown = f"; {largest}" if failed[0] is not worst and math.isfinite(worst.error) else ""
            blame = "".join(f"; {note}" for note in self.blame)
            return f"the models differ: {failed[0]}{more}{shown}{blame}"
        allowed = f", where {worst.tolerance:.2g} is allowed" * math.isfinite(worst.tolerance)
        sets = len({check.inputs for check in outputs})
        inputs = f"{sets} set{'s' * (sets > 1)} of inputs"
        return "\n".join([f"the models agree on {inputs}: {largest}{allowed}", *self.notes])
