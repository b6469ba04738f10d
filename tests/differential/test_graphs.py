"""Generated graphs. ONNXHONE_GRAPHS=20000 ONNXHONE_SEED=1 makes this a long run."""

from collections import Counter

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies

from tests.differential import properties
from tests.differential.halves import Stepwise
from tests.differential.settings import GRAPHS, LONG, SEED
from tests.models import parse

pytestmark = pytest.mark.filterwarnings("ignore::onnxhone.ModelWarning")


def test_generated_graphs():
    """`properties.check(seed)` repeats a failure, and `generate(seed).model` is its graph."""
    tested, count = Counter(), GRAPHS if LONG else 160

    # A smaller seed gives no smaller graph, so there is nothing to shrink.
    @hypothesis.seed(SEED)
    @hypothesis.settings(
        max_examples=count,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(
        strategies.binary(min_size=8, max_size=8).map(lambda b: int.from_bytes(b, "big"))
    )
    def check(seed):
        tested[properties.check(seed)] += 1

    check()
    print(dict(tested))
    assert tested["does not run"] < 0.1 * count
    assert tested["right"] > 0.4 * count, "too few results with options were compared"


@pytest.mark.parametrize(("given", "expected"), [(3, 3), (300, np.inf), (1e-4, 0)])
def test_the_oracle_overflows_and_vanishes_as_float16_does(given, expected):
    model = parse("g (float16[1] x) => (float16[1] y) { square = Mul(x, x) y = Sqrt(square) }")
    assert Stepwise(model).run({"x": np.array([given], np.float16)})["y"] == expected
