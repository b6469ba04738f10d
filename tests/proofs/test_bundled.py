"""No bundled pattern is refuted. `make catalogue` proves them within the full bounds."""

import pytest

from onnxhone._engine.run import Run
from onnxhone._hunt.search import Effort
from onnxhone._packs.selection import select
from onnxhone._prove.proof import SMALL, Bounds, Prover, mutants
from tests.docs.generated import PACKS, verdicts

QUICK = Bounds(Effort(instances=3, tries=60), elements=24, seconds=0.25)
INSTALLED = Run(strict=True).packs
ENTRIES = {str(entry): entry for entry in select(list(PACKS), (), INSTALLED).patterns}


@pytest.mark.parametrize("name", ENTRIES)
def test_it_is_not_refuted(name):
    proof = Prover(ENTRIES[name], INSTALLED, QUICK).prove()
    assert proof.verdict != "refuted", proof.reason


def test_most_are_proved_and_each_of_the_rest_has_its_reason():
    listed = verdicts()
    assert listed.keys() == ENTRIES.keys()
    others = [verdict for verdict in listed.values() if verdict != "proved"]
    assert all(verdict.startswith("unknown: ") for verdict in others)
    assert len(others) <= len(listed) / 5


@pytest.mark.parametrize("name", ["cleanup:ReshapeNoOp", "cleanup:transpose_no_op"])
def test_a_rule_is_refuted_without_each_of_its_guards(name):
    found = [proof.verdict for _, proof in mutants(ENTRIES[name], INSTALLED, SMALL)]
    assert found and set(found) == {"refuted"}


def test_a_cast_that_changes_the_type_is_refuted():
    (_, proof), *_ = mutants(ENTRIES["cleanup:cast_no_op"], INSTALLED, SMALL)
    assert proof.verdict == "refuted"
