"""No bundled pattern is refuted. `make catalogue` proves them within the full bounds."""

import dataclasses
from collections import Counter
from pathlib import Path

import pytest

from onnxhone._check.prove import examples
from onnxhone._check.prove.proof import SMALL, Bounds, Prover
from onnxhone._check.search.counterexamples import Effort
from onnxhone._check.search.instance import Instance, parse
from onnxhone._rewrite.run import Run
from onnxhone._target.selecting import select
from tests.docs.generated import DOCS, PACKS, verdicts

QUICK = Bounds(Effort(variants=0, instances=2, tries=60), elements=24, seconds=0.1)
INSTALLED = Run(strict=True).packs
ENTRIES = {str(entry): entry for entry in select(list(PACKS), (), INSTALLED).patterns}
VERDICTS = {name: text.partition(":")[0] for name, text in verdicts().items()}


@pytest.mark.parametrize("name", ENTRIES)
def test_it_is_not_refuted_and_still_fires(name, monkeypatch):
    monkeypatch.setattr(examples, "_stored", lambda path: {})  # Those are for the full bounds.
    proof = Prover(ENTRIES[name], INSTALLED, QUICK).prove()
    if VERDICTS[name] != "unknown" and not proof.instances:
        longer = dataclasses.replace(QUICK, effort=Effort(0, 3, SMALL.effort.tries))
        proof = Prover(ENTRIES[name], INSTALLED, longer).prove()
    assert proof.verdict != "refuted", proof.reason
    assert VERDICTS[name] == "unknown" or proof.verdict != "unknown", proof.reason


@pytest.mark.parametrize(
    "name", ["cleanup:ReshapeNoOp", "cleanup:neg_neg", "lowering:equal_as_xor"]
)
def test_the_catalogue_has_the_verdict_of_the_full_bounds(name):
    proof = Prover(ENTRIES[name], INSTALLED, SMALL).prove()
    assert proof.verdict == VERDICTS[name] == "proved", proof.reason


def test_each_stored_example_is_a_valid_model_for_a_pattern_beside_it():
    entries = ENTRIES.values()
    homes = {(Path(entry.item._file()).parent, entry.name) for entry in entries}
    files = list(DOCS.parent.glob("plugins/**/examples.toml"))
    assert files and all((f.parent, name) in homes for f in files for name in examples._stored(f))
    texts = (text for file in files for some in examples._stored(file).values() for text in some)
    assert all(Instance.of(parse(text)).is_valid for text in texts)


def test_the_manual_counts_what_the_catalogue_lists():
    assert VERDICTS.keys() == ENTRIES.keys()
    counts, total = Counter(VERDICTS.values()), len(VERDICTS)
    assert counts.keys() == {"proved", "tested", "unknown"} and counts["unknown"] <= total / 10
    assert f"| {counts['proved']} and {counts['tested']} of {total} |" in (
        DOCS.parent / "README.md"
    ).read_text("utf-8")
    row = f"| all | {counts['proved']} | {counts['tested']} | {counts['unknown']} |"
    assert row in (DOCS / "proofs.md").read_text("utf-8")
