"""Conditions that are Python's truth values where they can be, and Z3's terms otherwise."""

from typing import Any

import z3

Condition = Any


class UndecidedError(Exception):
    """The prover gives up on an instance. The message says why."""


class UncoveredError(UndecidedError):
    """An operator that has semantics is used in a corner that they leave out."""


def negation(a: Condition) -> Condition:
    if isinstance(a, bool):
        return not a
    return a.arg(0) if z3.is_not(a) else z3.Not(a)


def all_of(*conditions: Condition) -> Condition:
    return _joined(z3.And, False, conditions)


def any_of(*conditions: Condition) -> Condition:
    return _joined(z3.Or, True, conditions)


def choice(condition: Condition, a: Condition, b: Condition) -> Condition:
    if isinstance(condition, bool) or a is b:
        return a if condition is True else b
    return any_of(all_of(condition, a), all_of(negation(condition), b))


def differ(a: Condition, b: Condition) -> Condition:
    if isinstance(a, bool) or isinstance(b, bool):
        return choice(a, negation(b), b)
    return False if a.eq(b) else z3.Xor(a, b)


def _joined(join: Any, deciding: bool, conditions: tuple[Condition, ...]) -> Condition:
    open_ones = {}
    for condition in conditions:
        if condition is deciding:
            return deciding
        if not isinstance(condition, bool):
            open_ones[condition.get_id()] = condition
    if len(open_ones) < 2:
        return next(iter(open_ones.values()), not deciding)
    return join(*open_ones.values())


class OutOfTimeError(UndecidedError):
    def __init__(self) -> None:
        super().__init__("the solver ran out of time")


class MeaninglessError(UndecidedError):
    def __init__(self, what: str) -> None:
        super().__init__(f"{what} has no semantics")
