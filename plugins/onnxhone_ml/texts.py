"""The weights of words go into the node that counts them, which skips those that are absent."""

from typing import Any

import numpy as np

from onnxhone import Graph, op, require, rule
from onnxhone.analysis import is_moderate, is_rounded
from onnxhone.captures import Constant, Tensor
from onnxhone_ml.domain import example


@rule(
    lambda x, w, **given: op.TfIdfVectorizer(x, **given) * w,
    examples=example(
        """t = TfIdfVectorizer<mode = "TF", min_gram_length = 1, max_gram_length = 1,
        max_skip_count = 0, ngram_counts = [0], ngram_indexes = [0, 1], pool_int64s = [1, 2]>(x)
        y = Mul(t, w)""",
        "int64[2,3] x",
        constants="float[2] w = {1.5, 3}",
    ),
)
def weighted_counts(g: Graph, x: Tensor, w: Constant, out: Tensor, **given: Any) -> Tensor:
    """TfIdfVectorizer(x) * w = TfIdfVectorizer(x) with the weights w"""
    places = list(given["ngram_indexes"])
    require(given["mode"] == "TF", "the counts are weighted already")
    require(w.shape == (max(places) + 1,), "there is no weight for each column")
    require(np.isfinite(w).all() and is_moderate(w), "a weight is extreme")
    require(not is_rounded(g, out), "the last bit of the result matters", rounding=True)
    # Runtimes list the weights by n-gram or by column. Here that is the same.
    require(places == list(range(len(w))), "the n-grams are not in the order of their columns")
    return op.TfIdfVectorizer(x, **given | {"mode": "TFIDF", "weights": w.tolist()})
