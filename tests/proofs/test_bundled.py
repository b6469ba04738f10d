"""No bundled pattern is refuted. `make catalogue` proves them within the full bounds."""

import pytest

from onnxhone._check.prove.proof import SMALL, Bounds, Prover, mutants
from onnxhone._check.search.counterexamples import Effort
from onnxhone._rewrite.run import Run
from onnxhone._target.selecting import select
from tests.docs.generated import PACKS, verdicts

QUICK = Bounds(Effort(instances=3, tries=60), elements=24, seconds=0.25)
INSTALLED = Run(strict=True).packs
ENTRIES = {str(entry): entry for entry in select(list(PACKS), (), INSTALLED).patterns}


VERDICTS = verdicts()
UNPROVED = """
    DistancesByProduct ExpandLast IdleSplits IdleVotes LeafTable LowerAttention LowerDistances
    LowerFunction LowerLinearClassifier LowerMaskedUpdate LowerQuantizer LowerSVMClassifier
    LowerScan LowerTreeEnsembleClassifier OneHotLookup RadialKernel RecurrenceAsLoop
    RecurrenceAsScan RecurrenceByDirection RecurrenceByTime RecurrenceForwards
    RecurrenceWithoutLengths ScoresAlone SplitToKnownSequence UnrolledRecurrence WrittenOutputs
    WrittenState ZeroState gather_by_rising_range guard_the_mask label_of_best lower_celu lower_clip
    lower_contrib_rotary lower_dynamic_product lower_embed_norm lower_grid_sample
    lower_group_query_attention lower_integer_convolution lower_integer_product
    lower_integer_product_in_int32 lower_log_sum_exp lower_long_integer_convolution
    lower_long_integer_product lower_mod lower_mod_by_power_of_two lower_mod_of_floats
    lower_multi_head_attention lower_non_zero lower_non_zero_by_top_k lower_projecting_attention
    lower_quantized_concat lower_quantized_convolution lower_quantized_gemm lower_quantized_lstm
    lower_quantized_pair lower_quantized_product lower_quantized_unary lower_reduce_mean
    lower_reduce_min lower_scaled_product lower_scatter_elements lower_simplified_norm
    lower_skip_norm lower_softplus lower_sum_of_powers norm_with_full_weights normalized_softmax
    pool_as_image pool_without_idle_padding resize_every_axis round_by_floor standard_norm
    stft_as_conv unsigned_integer_convolution unstated_type weighted_counts
"""


@pytest.mark.parametrize("name", ENTRIES)
def test_it_has_its_verdict(name):
    """Only the short time limit excuses a proved pattern that is not proved here."""
    proof = Prover(ENTRIES[name], INSTALLED, QUICK).prove()
    if VERDICTS[name] == "proved" and proof.verdict == "unknown" and not proof.instances:
        proof = Prover(ENTRIES[name], INSTALLED, SMALL).prove()
    assert proof.verdict != "refuted", proof.reason
    if VERDICTS[name] == "proved":
        assert proof.verdict == "proved" or "ran out of time" in proof.reason, proof.reason


def test_no_further_pattern_is_unproved():
    assert VERDICTS.keys() == ENTRIES.keys()
    others = [ENTRIES[name].name for name, verdict in VERDICTS.items() if verdict != "proved"]
    assert sorted(others) == UNPROVED.split()


@pytest.mark.parametrize("name", ["cleanup:ReshapeNoOp", "cleanup:transpose_no_op"])
def test_a_rule_is_refuted_without_each_of_its_guards(name):
    found = [proof.verdict for _, proof in mutants(ENTRIES[name], INSTALLED, SMALL)]
    assert found and set(found) == {"refuted"}


def test_a_cast_that_changes_the_type_is_refuted():
    (_, proof), *_ = mutants(ENTRIES["cleanup:cast_no_op"], INSTALLED, SMALL)
    assert proof.verdict == "refuted"
