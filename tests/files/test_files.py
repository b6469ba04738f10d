"""The command optimizes every ordinary file and refuses every broken one with a clear message."""

import os
import shutil

import pytest

from tests.files import broken, contents, guards, layouts
from tests.files.command import run_capped, run_in_process
from tests.files.equivalence import assert_optimized

ORDINARY = layouts.CASES | contents.CASES
GUARD_BYTES = 100_000


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


@pytest.fixture
def target(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out" / "out.onnx"


def snapshot(folder):
    return {
        path: os.readlink(path) if path.is_symlink() else path.read_bytes()
        for path in folder.rglob("*")
        if path.is_symlink() or path.is_file()
    }


def assert_refused(outcome, keywords, work):
    assert "Traceback" not in outcome.stdout + outcome.stderr
    assert outcome.status == 2, outcome.stderr
    # The temporary folder is named after the test, so it must not supply a keyword.
    message = outcome.stderr.replace(str(work), "").strip().lower()
    assert message.startswith("error:")
    assert len(message.splitlines()) == 1, message
    assert any(word in message for word in keywords), f"none of {keywords} in {message!r}"
    assert not snapshot(work / "out")


def assert_stands_alone(outcome, case, inbox, target):
    assert outcome.status == 0, outcome.stderr
    shutil.rmtree(inbox)
    assert_optimized(case.model, target, case.runs)


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_file_is_optimized(name, inbox, target, capsys):
    case = ORDINARY[name](inbox)
    before = snapshot(inbox)
    outcome = run_in_process(case.path, target, capsys)
    assert snapshot(inbox) == before
    assert_stands_alone(outcome, case, inbox, target)


@pytest.mark.parametrize("name", guards.CASES)
def test_huge_constant_is_not_computed(name, inbox, target):
    case = guards.CASES[name](inbox)
    before = snapshot(inbox)
    outcome = run_capped(case.path, target)
    assert snapshot(inbox) == before
    assert sum(path.stat().st_size for path in target.parent.rglob("*")) <= GUARD_BYTES
    assert_stands_alone(outcome, case, inbox, target)


@pytest.mark.parametrize("name", broken.CASES)
def test_broken_file_is_refused(name, tmp_path, inbox, target, capsys):
    case = broken.CASES[name](inbox)
    before = snapshot(inbox)
    if name == "deep_nesting":
        outcome = run_capped(case.path, target)
    else:
        outcome = run_in_process(case.path, target, capsys)
    assert snapshot(inbox) == before
    assert_refused(outcome, case.keywords, tmp_path)


def test_missing_output_folder_is_made_or_named(tmp_path, inbox, target, capsys):
    case = layouts.external_one_file(inbox)
    target = target.parent / "a" / "b" / target.name
    before = snapshot(inbox)
    outcome = run_in_process(case.path, target, capsys)
    assert snapshot(inbox) == before
    if outcome.status == 0:
        assert_stands_alone(outcome, case, inbox, target)
    else:
        assert_refused(outcome, ["folder", "directory", "not exist", "no such"], tmp_path)


def test_output_may_be_the_input(inbox, capsys):
    case = layouts.external_one_file(inbox)
    outcome = run_in_process(case.path, case.path, capsys)
    assert outcome.status == 0, outcome.stderr
    assert_optimized(case.model, case.path, case.runs)
