import pytest

from onnxhone.testing import assert_rewrites, assert_unchanged


def model(node, opset=18, y="?,?,?,?"):
    """`node` takes `x` to `t`."""
    return f"""<ir_version: 8, opset_import: ["": {opset}]>
    g (float[N,1,3,3] x) => (float[{y}] y)
    <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] two = {{2}}, int64[1] back = {{-1}},
     int64[1] far = {{9}}, int64[1] before = {{-9}}, int64[4] ones = {{1,1,1,1}},
     int64[8] none = {{0,0,0,0,0,0,0,0}}, int64[8] shift = {{0,0,0,1,0,0,0,-1}},
     float[4] same = {{1,1,1,1}}, float[4] nearly = {{1,1,1.2,1.2}}, float never = {{0}},
     float half = {{0.5}}, bool training = {{1}}> {{ {node} y = Relu(t) }}"""


@pytest.mark.parametrize("node", ["Identity(x)", "Concat<axis=1>(x)", "Sum(x)"])
def test_one_input_is_given_back(node):
    assert_rewrites("IdentityNoOp", model(f"t = {node}"), "Relu")


def test_a_cast_to_the_same_type_goes():
    assert_rewrites("cast_no_op", model("t = Cast<to=1>(x)"), "Relu")


@pytest.mark.parametrize("node", ["t, mask = Dropout(x)", "t = Dropout(x, never, training)"])
def test_a_dropout_that_drops_nothing_goes(node):
    assert_rewrites("DropoutNoOp", model(node), "Relu")


@pytest.mark.parametrize(
    "node", ["t = Dropout(x, half, training)", "d, mask = Dropout(x) t = Where(mask, d, half)"]
)
def test_a_dropout_that_trains_or_gives_its_mask_stays(node):
    assert_unchanged("DropoutNoOp", model(node))


@pytest.mark.parametrize(
    "node", ["t = Expand(x, ones)", "t = Tile(x, ones)", "s = Shape(x) t = Reshape(x, s)"]
)
def test_a_shape_that_stays_needs_no_node(node):
    assert_rewrites("ReshapeNoOp", model(node), "Relu")


@pytest.mark.parametrize("operands", ["zero, far, two", "back, before, one, back"])
def test_a_slice_of_everything_goes(operands):
    assert_rewrites("SliceNoOp", model(f"t = Slice(x, {operands})"), "Relu")


@pytest.mark.parametrize("operands", ["zero, far, zero", "back, before, two, back"])
def test_a_slice_that_may_cut_or_reverses_stays(operands):
    assert_unchanged("SliceNoOp", model(f"t = Slice(x, {operands})"))


def test_a_pad_goes_only_if_it_moves_nothing():
    assert_rewrites("PadNoOp", model("t = Pad(x, none)"), "Relu")
    assert_unchanged("PadNoOp", model("t = Pad(x, shift)"))


def test_a_split_into_one_part_goes():
    assert_rewrites("SplitNoOp", model("t = Split<axis=1>(x, one)"), "Relu")


def test_a_pool_goes_only_if_it_takes_each_element():
    assert_rewrites("PoolNoOp", model("t = AveragePool<kernel_shape=[1,1]>(x)"), "Relu")
    assert_unchanged("PoolNoOp", model("t = AveragePool<kernel_shape=[1,1], strides=[2,2]>(x)"))
    assert_unchanged("PoolNoOp", model("t = MaxPool<kernel_shape=[1,1]>(x)"))
    assert_unchanged("PoolNoOp", model("t = GlobalAveragePool(x)"))


def test_a_reduction_of_a_unit_axis_at_most_drops_it():
    assert_rewrites("ReduceNoOp", model("t = ReduceMax(x, one)"), "Relu")
    dropping = model("t = ReduceSum<keepdims=0>(x, one)", y="?,?,?")
    assert_rewrites("ReduceNoOp", dropping, "Squeeze Relu")
    assert_unchanged("ReduceNoOp", model("t = ReduceSum(x, zero)"))


def test_a_resize_goes_only_if_every_scale_is_one():
    assert_rewrites("ResizeNoOp", model('t = Resize(x, "", same)'), "Relu")
    assert_rewrites("ResizeNoOp", model("t = Upsample(x, same)", opset=9), "Relu")
    assert_unchanged("ResizeNoOp", model('t = Resize<mode="linear">(x, "", nearly)'))
