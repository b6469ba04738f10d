import pytest
from onnx import TensorProto

from onnxhone.testing import assert_rewrites, assert_unchanged
from onnxhone_cleanup.casts import cast_cast, cast_constant_of_shape, cast_like


def chain(source, middle, target):
    via, to = (getattr(TensorProto, name.upper()) for name in (middle, target))
    return f"""g ({source}[N] x) => ({target}[N] y) {{
        t = Cast<to={via}>(x) y = Cast<to={to}>(t)
    }}"""


def test_cast_like_a_known_type():
    model = "g (int32[N] x, float[2] z) => (float[N] y) { y = CastLike(x, z) }"
    assert_rewrites(cast_like, model, ["Cast"])


@pytest.mark.parametrize(
    ("types", "left"),
    [
        ("float16 float float16", "Identity"),
        ("bool int64 bool", "Identity"),
        ("bool int64 float", "Cast"),
        ("int32 int64 int8", "Cast"),
        ("uint8 float int32", "Cast"),
    ],
)
def test_a_lossless_cast_is_skipped(types, left):
    assert_rewrites(cast_cast, chain(*types.split()), left)


@pytest.mark.parametrize(
    "types",
    [
        "float float16 float",
        "float16 bfloat16 float",
        "float int32 bool",
        "int32 float int32",
        "int8 uint64 float",
        "int64 bool int64",
        "int16 float uint8",
        "bool int32 string",
    ],
)
def test_a_cast_that_may_matter_stays(types):
    assert_unchanged(cast_cast, chain(*types.split()))


FILLED = """g (float[N] x) => (int32[N] y) {{
    s = Shape(x) t = ConstantOfShape<value=float[1] {{{}}}>(s) y = Cast<to=6>(t)
}}"""


def test_a_filling_is_cast_beforehand():
    assert_rewrites(cast_constant_of_shape, FILLED.format(3), "Shape ConstantOfShape")


def test_a_filling_out_of_range_is_left_to_the_runtime():
    assert_unchanged(cast_constant_of_shape, FILLED.format(1e20))
