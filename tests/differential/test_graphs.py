"""Generated graphs. ONNXHONE_GRAPHS=20000 ONNXHONE_SEED=1 makes this a long run."""

import gc
from collections import Counter

import hypothesis
import pytest
from hypothesis import strategies

from tests.differential import properties
from tests.differential.settings import GRAPHS, LONG, SEED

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

    gc.freeze()  # Or each full collection goes through all that was imported.
    try:
        check()
    finally:
        gc.unfreeze()
    print(dict(tested))
    assert tested["does not run"] < 0.1 * count
    assert tested["right"] > 0.4 * count, "too few results with options were compared"
