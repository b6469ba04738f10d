import pytest

from onnxhone_demand import patterns


@pytest.fixture
def unprofitably(monkeypatch):
    """The pack rewrites all that it can, whether or not that pays."""
    monkeypatch.setattr(patterns, "prefer", lambda *_: None)
    monkeypatch.setattr(patterns.savings, "worthwhile", lambda g, region: region)
