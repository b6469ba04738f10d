"""Classical models as text, random trees, and inputs that lie on and beside their thresholds."""

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

from tests.models import run

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")
THRESHOLDS = (-2, -0.3, 0, 0.1, 1, 2, 3, 1e6)
FEATURES = 3
_TYPES = {"f4": "float", "f8": "double", "i4": "int32", "i8": "int64", "O": "string"}


def model(nodes, given="float[N,3] x", results="float[N,?] y", constants="", ml=3, opset=18):
    """In `nodes`, `ml.` stands for the domain."""
    imports = ", ".join([f'"": {opset}'] * bool(opset) + [f'"ai.onnx.ml": {ml}'])
    constants = constants and f"<{constants}>"
    return onnx.parser.parse_model(
        f"<ir_version: 8, opset_import: [{imports}]> g ({given}) => ({results}) {constants}"
        f"{{{nodes.replace('ml.', 'ai.onnx.ml.')}}}"
    )


def typed(dtype, shape="N,3", name="x"):
    return f"{_TYPES[dtype]}[{shape}] {name}"


def node(op_type, **attributes):
    """An operator of the domain with its attributes, as text."""

    def text(value):
        if isinstance(value, np.ndarray):
            kind = onnx.TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(value.dtype))
            return f"{kind.lower()}[{value.size}] {{{text(value.tolist())[1:-1]}}}"
        if isinstance(value, list):
            return f"[{', '.join(map(text, value))}]"
        return f'"{value}"' if isinstance(value, str) else repr(value)

    def stated(name, value):
        is_real = isinstance(value[0] if isinstance(value, list) else value, float)
        kind = (": floats" if isinstance(value, list) else ": float") * is_real
        return f"{name}{kind} = {text(value)}"

    given = (stated(*item) for item in attributes.items() if item[1] is not None)
    return f"ml.{op_type}<{', '.join(given)}>"


def floats(numbers):
    return np.ravel(numbers).astype("f4").tolist()


def scaler(offset=(1, -2, 0.3), scale=(2, 0.7, 3)):
    return node("Scaler", offset=floats(offset), scale=floats(scale))


def weights(*shape, seed=0):
    return floats(np.random.default_rng(seed).standard_normal(shape))


def linear(columns=3, outputs=1, labels=None, **more):
    given = {"coefficients": weights(outputs, columns), "intercepts": weights(outputs, seed=1)}
    if labels is None:
        return node("LinearRegressor", targets=outputs, **given, **more)
    return node("LinearClassifier", **given, **_labels(labels, "ints"), **more)


def machine(kernel="LINEAR", labels=None, each=4, columns=3, gamma=0.5, **more):
    classes = len(labels or "a")
    given = {
        "kernel_type": kernel,
        "kernel_params": [gamma, 1.0, 3.0],
        "support_vectors": weights(classes * each, columns),
        "coefficients": weights(max(classes - 1, 1), classes * each, seed=1),
        "rho": weights(max(classes * (classes - 1) // 2, 1), seed=2),
    }
    if labels is None:
        return node("SVMRegressor", n_supports=each, **given, **more)
    given |= {"vectors_per_class": [each] * classes, **_labels(labels, "ints")}
    return node("SVMClassifier", **given, **more)


def _labels(labels, integers):
    return {f"classlabels_{'strings' if isinstance(labels[0], str) else integers}": list(labels)}


def classified(labels):
    return f"{'string' if isinstance(labels[0], str) else 'int64'}[N] label, float[N,?] y"


def grow(seed=0, count=2, depth=3, modes=MODES[:4], votes=(0,), choices=None):
    """Random trees: `(feature, mode, threshold, missing, yes, no)`, or `{target: weight}`."""
    random = np.random.default_rng(seed)

    def tree(levels):
        if not levels or (levels < depth and random.random() < 0.2):
            targets = votes or [int(random.integers(3))]
            return {t: float(random.choice(choices or np.arange(-64, 65) / 16)) for t in targets}
        feature, missing = int(random.integers(FEATURES)), int(random.integers(2))
        test = str(random.choice(modes)), float(random.choice(THRESHOLDS))
        return feature, *test, missing, tree(levels - 1), tree(levels - 1)

    return [tree(depth) for _ in range(count)]


def _listed(tree):
    """Each node, with the numbers of its children."""
    found = [tree]
    for one in found:
        yield one, (0, 0) if isinstance(one, dict) else (len(found), len(found) + 1)
        found += [] if isinstance(one, dict) else one[4:]


def trees(forest, width=1, labels=None, **more):
    """A TreeEnsembleRegressor or, with labels, a TreeEnsembleClassifier."""
    nodes, votes, prefix = [], [], "class" if labels else "target"
    for t, tree in enumerate(forest):
        for n, (one, children) in enumerate(_listed(tree)):
            if isinstance(one, dict):
                nodes.append((t, n, 0, "LEAF", 0.0, 0, *children))
                votes += [(t, n, target, float(weight)) for target, weight in one.items()]
            else:
                nodes.append((t, n, one[0], f"BRANCH_{one[1]}", float(one[2]), one[3], *children))
    names = "treeids nodeids featureids modes values missing_value_tracks_true"
    names = [f"nodes_{name}" for name in (*names.split(), "truenodeids", "falsenodeids")]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    given = dict(zip(names, map(list, [*zip(*nodes), *zip(*votes)])))
    if labels:
        return node("TreeEnsembleClassifier", **given, **_labels(labels, "int64s"), **more)
    return node("TreeEnsembleRegressor", **given, n_targets=width, **more)


def new_trees(forest, width=1, dtype="f4", **more):
    """A TreeEnsemble of opset 5. The mode MEMBER asks for 1, 3 or 0.1."""
    splits, leaves, members = [], [], []

    def add(one):
        if isinstance(one, dict):
            leaves.extend(one.items())
            return len(leaves) - 1, 1
        place = len(splits)
        splits.append(None)
        members.extend([1, 3, 0.1, np.nan] * (one[1] == "MEMBER"))
        mode = (*MODES, "MEMBER").index(one[1])
        splits[place] = one[0], mode, one[2], one[3], *add(one[4]), *add(one[5])
        return place, 0

    roots = [add(tree)[0] for tree in forest]
    names = "featureids modes splits missing_value_tracks_true truenodeids trueleafs"
    names = [f"nodes_{name}" for name in (*names.split(), "falsenodeids", "falseleafs")]
    names += ["leaf_targetids", "leaf_weights"]
    given = dict(zip(names, map(list, [*zip(*splits), *zip(*leaves)])))
    for name, kind in ("nodes_modes", "u1"), ("nodes_splits", dtype), ("leaf_weights", dtype):
        given[name] = np.array(given[name], kind)
    given["membership_values"] = np.array(members, dtype) if members else None
    return node("TreeEnsemble", **given, tree_roots=roots, n_targets=width, **more)


def attribute(found, name):
    """That of the one node that has it."""
    (value,) = (
        helper.get_attribute_value(a)
        for n in found.graph.node
        for a in n.attribute
        if a.name == name
    )
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def edges(dtype="f4", offset=0, scale=1, rows=600):
    """Rows of the numbers nearest to those that `(x - offset) * scale` takes to a threshold."""
    random = np.random.default_rng(0)
    x = random.choice(np.array(THRESHOLDS, "f4"), (rows, FEATURES)).astype("f8") / scale + offset
    if np.dtype(dtype).kind == "i":
        return x.astype(dtype) + random.integers(-1, 2, x.shape, dtype)
    x = x.astype(dtype)
    for _ in range(3):
        x = np.nextafter(x, x + random.choice([-1e7, 0, 0, 1e7], x.shape).astype(dtype))
    odd = random.choice(np.array([np.nan, np.nan, np.inf, -np.inf, -0.0, 3e38], dtype), x.shape)
    return np.where(random.random(x.shape) < 0.2, odd, x)


def assert_agree(original, result, tolerance=0.0, **feeds):
    """Labels are equal, and scores too or within a tolerance."""
    onnx.checker.check_model(result, full_check=True)
    for want, got in zip(run(original, **feeds), run(result, **feeds), strict=True):
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, tolerance, tolerance, strict=True)
        else:
            np.testing.assert_array_equal(got, want, strict=True)
