"""How the differential tests run: briefly, unless ONNXHONE_GRAPHS=N asks for N graphs."""

import functools
import os

import pytest

import onnxhone
from onnxhone._packs.selection import select

LONG = "ONNXHONE_GRAPHS" in os.environ
GRAPHS = int(os.environ.get("ONNXHONE_GRAPHS", 400))
SEED = int(os.environ.get("ONNXHONE_SEED", 0))
PATTERNS = "cleanup+fusions"


@functools.cache
def _selection(patterns):
    """Finding the packs takes longer than optimizing a small graph."""
    return select(patterns, (), pytest.fail)


def optimize(model, patterns=PATTERNS, **options):
    return onnxhone.optimize(model, _selection(patterns), strict=True, **options)
