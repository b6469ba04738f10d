"""A generated graph is run a few times. A size that differs between those runs is `Varying`."""

import operator

RUNS = 3


class Varying(tuple):
    """A size in each run."""

    def __bool__(self):
        raise TypeError("a size has no truth value; use `always` or `ever`")


def in_runs(size):
    return tuple(size) if isinstance(size, Varying) else (size,) * RUNS


def each(function, *sizes):
    """The size that `function` gives in each run: an int if that is always the same."""
    results = [int(function(*column)) for column in zip(*map(in_runs, sizes))]
    return results[0] if len(set(results)) == 1 else Varying(results)


for _name in ("add", "sub", "mul", "floordiv", "mod"):
    _function = getattr(operator, _name)
    setattr(Varying, f"__{_name}__", lambda a, b, f=_function: each(f, a, b))
    setattr(Varying, f"__r{_name}__", lambda a, b, f=_function: each(f, b, a))


def always(predicate, *sizes):
    return each(predicate, *sizes) == 1


def ever(predicate, *sizes):
    return each(predicate, *sizes) != 0


def is_fixed(*sizes):
    return not any(isinstance(size, Varying) for size in sizes)


def smallest(size):
    return min(in_runs(size))


def largest(size):
    return max(in_runs(size))


def shape_in(run, shape):
    return [in_runs(size)[run] for size in shape]
