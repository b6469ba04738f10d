"""The prover's table of semantics gives what ONNX's own operator cases expect."""

from collections import Counter

import numpy as np
import pytest

from onnxhone._check.prove import solver
from onnxhone._check.prove.elements import World
from onnxhone._check.prove.evaluation import Machine, lift, meaning
from onnxhone._check.prove.logic import UndecidedError
from onnxhone._check.prove.polynomials import Algebra
from tests.differential.test_operator_cases import cases

MOST_ELEMENTS = 130


def is_small(case):
    inputs, outputs = case.data_sets[0]
    arrays = [*inputs, *outputs]
    plain = all(isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "biuf" for x in arrays)
    nodes = case.model.graph.node
    known = len(nodes) == 1 and not nodes[0].domain and nodes[0].op_type in meaning
    return plain and known and max(x.size for x in arrays) <= MOST_ELEMENTS


def evaluated(case):
    """None for an output that holds an uninterpreted function."""
    world = World(Algebra(solver.ROUNDING["float32"] / 100, float("inf")), False)
    given = zip(case.model.graph.input, case.data_sets[0][0])
    inputs = {value.name: lift(world, np.asarray(x)) for value, x in given}
    return [result.array() for result in Machine(world, case.model).run(inputs)]


@pytest.mark.xdist_group("operator cases")
def test_each_operator_computes_what_its_cases_expect():
    checked, wrong = Counter(), []
    for case in filter(is_small, cases()):
        try:
            results = evaluated(case)
        except UndecidedError:
            continue
        for got, want in zip(results, case.data_sets[0][1]):
            if got is None:
                continue
            checked[case.model.graph.node[0].op_type] += 1
            same = got.shape == want.shape and got.dtype == want.dtype
            if not (same and np.allclose(got, want, case.rtol, case.atol, equal_nan=True)):
                wrong.append(case.name)
    assert not wrong, " ".join(wrong)
    assert len(checked) >= 100 and checked.total() >= 600
