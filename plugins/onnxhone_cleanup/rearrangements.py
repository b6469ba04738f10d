"""Runs of Reshapes and Transposes, read as one permutation of the factors of their axes."""

from collections.abc import Iterable, Sequence

from onnxhone import Priority, op, prefer, rule
from onnxhone.analysis import Permutation, Plan, Shape
from onnxhone.captures import Layout, Op, Reshaping, Tensor, reshaped


def best_plan(source: Shape, moves: Sequence[Plan], shape: Shape) -> Plan | None:
    """One Transpose that does the work of several, on the way from `source` to `shape`."""
    permutation = Permutation(source)
    if not all(permutation.transpose(*move) for move in moves):
        return None
    return min(permutation.plans(source, shape), key=lambda plan: plan.cost(source, shape))


def planned(x: Tensor, plan: Plan, shape: Shape) -> Tensor:
    moved = op.Transpose(reshaped(x, plan.shape), perm=plan.perm) if plan.transposes else x
    return reshaped(moved, shape)


@rule(
    lambda x, f, h, perm: h(op.Transpose(f(x), perm=perm)),
    name="ReshapeTransposeReshape",
    only_if_smaller=True,
)
def around_transpose(x: Tensor, f: Reshaping, h: Reshaping, perm: list[int]) -> Tensor | None:
    """Reshape(Transpose(Reshape(x))) = Transpose(x), when whole axes of x are all that moves"""
    shape = h.output.shape
    if (plan := best_plan(x.shape, [Plan(f.output.shape, perm)], shape)) is None:
        return None
    prefer(plan.transposes and plan.cost(x.shape, shape) == 1, "it is not one Transpose")
    return planned(x, plan, shape)


def moves_of(run: Iterable[Op]) -> list[Plan]:
    return [Plan(step.inputs[0].shape, step["perm"]) for step in run if step.name == "Transpose"]


def _saving(run: Sequence[Op]) -> tuple[int, Plan | None]:
    """How many nodes the best plan for a run saves."""
    if len(run) < 2 or not (moves := moves_of(run)):
        return 0, None
    source, shape = run[0].inputs[0].shape, run[-1].output.shape
    plan = best_plan(source, moves, shape)
    return (len(run) - plan.cost(source, shape) if plan else 0), plan


# Fusions know attention heads by the Reshape and Transpose that split them, so they come first.
@rule(
    lambda x, run: op.chain(run, x, least=2, alone=True),
    name="Rearrangement",
    priority=Priority.FINISH,
    only_if_smaller=True,
)
def rearrangement(x: Tensor, run: Layout, out: Tensor) -> Tensor | None:
    """A run of Reshapes and Transposes = at most one Transpose, and Reshapes where needed"""
    saved, plan = _saving(steps := list(run))
    prefer(saved > 0, "no shorter run does the same")
    prefer(saved > _saving(steps[1:])[0], "as much is saved without the first node")
    return planned(x, plan, out.shape) if plan else None
