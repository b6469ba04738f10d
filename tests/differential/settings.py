"""How the differential tests run: briefly, unless ONNXHONE_GRAPHS=N asks for N graphs."""

import os

import onnxhone

LONG = "ONNXHONE_GRAPHS" in os.environ
GRAPHS = int(os.environ.get("ONNXHONE_GRAPHS", 400))
SEED = int(os.environ.get("ONNXHONE_SEED", 0))
PATTERNS = "cleanup+fusions"


def optimize(model, patterns=PATTERNS, **options):
    return onnxhone.optimize(model, patterns, strict=True, **options)
