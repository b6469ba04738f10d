import re

import numpy as np
import onnx
import pytest

import onnxhone
from tests.models import normal, parse, with_weights

WRONG = """
import onnxhone
from onnxhone import op, rule

@rule(lambda x: op.Erf(x))
def erf_is_tanh(x):
    return op.Tanh(x)

@onnxhone.hookimpl
def onnxhone_patterns():
    return [erf_is_tanh]
"""


def pair(body, old, new, signature="(float[N,4] x) => (float[?,?] y)", constants=""):
    text = f"g {signature} {constants} {{ {body} }}"
    return parse(text), parse(text.replace(old, new))


def test_a_wrong_rule_is_caught_and_named_and_nothing_is_written(
    install, command, transformer, tmp_path
):
    install("wrong", WRONG)
    status, _, err = command(
        transformer, tmp_path / "out.onnx", "--patterns", "cleanup+fusions+wrong", "--verify"
    )
    assert (status, (tmp_path / "out.onnx").exists()) == (1, False)
    assert "pattern 'erf_is_tanh' of pack 'wrong' at node" in err


def test_exit_statuses(command, tmp_path):
    a, b = pair("y = Tanh(x)", "Tanh", "Erf")
    c = parse("g (float[N,4] x) => (float[N,4] y) { y = my.Op(x) }", domains=["my"])
    for name, model in {"a": a, "b": b, "c": c}.items():
        onnx.save(model, tmp_path / name)
    statuses = [
        command("verify", tmp_path / x, tmp_path / y)[0] for x, y in ("aa", "ab", "ac", "cc")
    ]
    assert statuses == [0, 1, 2, 2]
    assert command("verify", tmp_path / "a", tmp_path / "b", "--atol", "0.2")[0] == 0


def test_each_dynamic_size_is_tried_twice():
    a, b = pair(
        "y = Slice(x, s, e)", "{1000}", "{2}", constants="<int64[1] s = {0}, int64[1] e = {1000}>"
    )
    assert "has the shape [2, 4], not [3, 4]" in str(onnxhone.verify(a, b))


def test_a_new_nan_is_a_difference_at_any_tolerance():
    a, b = pair("t = Abs(x) y = Sqrt(t)", "Abs", "Identity")
    assert "new NaN" in str(onnxhone.verify(a, b, atol=1e9))


def test_the_tolerance_follows_the_type():
    text = "g ({0}[N,4] x) => ({0}[N,4] y) <{0} c = {{{1}}}> {{ y = Mul(x, c) }}"
    for dtype, agree in (("float", True), ("double", False)):
        assert (
            onnxhone.verify(parse(text.format(dtype, 1)), parse(text.format(dtype, 1.000001))).agree
            == agree
        )


def test_random_operators_draw_the_same_noise():
    a, b = pair("unused = RandomUniformLike(x) n = RandomNormalLike(x) y = Add(x, n)", "Add", "Sub")
    assert onnxhone.verify(a, onnxhone.optimize(a, [])).agree
    assert not onnxhone.verify(a, b).agree


@pytest.mark.parametrize("total", ['"past+seq"', "total"])
def test_indices_are_valid_and_sizes_that_must_agree_do(total):
    model = parse(f"""g (int64[B,seq] ids, float[B,1,past,4] past_key, float[B,{total}] attention_mask) => (float[?,?,?] y)
        <int64[1] one = {{1}}, int64[1] last = {{-1}}> {{
        e = Gather(table, ids) p = Squeeze(past_key, one) k = Concat<axis=1>(p, e)
        m = Unsqueeze(attention_mask, last) y = Mul(k, m)
    }}""")
    with_weights(model, table=normal(3, 4))
    assert len(onnxhone.verify(model, model).checks) == 5


def test_feeds_are_asked_for_and_checked(tmp_path):
    model = parse("g (float[N] x) => (float[37] y) <int64[1] s = {37}> { y = Reshape(x, s) }")
    with pytest.raises(onnxhone.Error, match="give x in --feeds"):
        onnxhone.verify(model, model)
    np.savez(tmp_path / "right.npz", x=normal(37))
    np.savez(tmp_path / "wrong.npz", xx=normal(37))
    assert onnxhone.verify(model, model, feeds=tmp_path / "right.npz").agree
    with pytest.raises(onnxhone.Error, match="did you mean 'x'"):
        onnxhone.verify(model, model, feeds=tmp_path / "wrong.npz")


def chaotic(first=1.0, last=1.0):
    text = "g (float[N,16] x) => (float[N,16] y) <float huge = {1e6}> { a = MatMul(x, w) b = Mul(a, huge) s = Sin(b) y = MatMul(s, v) }"
    return with_weights(
        parse(text),
        w=normal(16, 16) * np.float32(first),
        v=normal(16, 16, seed=1) * np.float32(last),
    )


def test_where_noise_swamps_an_output_the_tensors_upstream_decide():
    verification = onnxhone.verify(chaotic(), chaotic(first=1 + 2e-7))
    assert verification.agree
    assert "noise swamps 'y'" in str(verification)
    assert float(re.search(r"largest error of an output is (\S+)", str(verification))[1]) > 0.1
    assert not onnxhone.verify(chaotic(), chaotic(first=1.01)).agree
    assert not onnxhone.verify(chaotic(), chaotic(first=1 + 2e-7, last=1.01)).agree


def test_a_changed_interface_is_a_difference():
    a, b = pair("y = Abs(x)", " y", " z")
    assert "no longer an output" in str(onnxhone.verify(a, b))


def test_a_flipped_quantization_step_is_no_difference_but_a_changed_weight_is():
    def quantized(nudge=1.0, last=1.0):
        text = """g (float[N,64] x) => (float[N,64] y) <float step = {0.05}, int8 zero = {0}> {
            a = MatMul(x, w) q = QuantizeLinear(a, step, zero) d = DequantizeLinear(q, step, zero) y = MatMul(d, v)
        }"""
        return with_weights(
            parse(text),
            w=normal(64, 64) * np.float32(nudge / 8),
            v=normal(64, 64, seed=1) * np.float32(last),
        )

    feeds = {"x": normal(200, 64, seed=2)}
    assert "tensors upstream" in str(onnxhone.verify(quantized(), quantized(1.00002), feeds=feeds))
    assert not onnxhone.verify(quantized(), quantized(last=1.01), feeds=feeds).agree


def test_inputs_reach_beyond_small_numbers_and_nan_alone_proves_nothing():
    a, b = pair(
        "y = Clip(x, zero)", "zero)", "zero, six)", constants="<float zero = {0}, float six = {6}>"
    )
    assert not onnxhone.verify(a, b).agree
    with pytest.raises(onnxhone.Error, match="only NaN"):
        onnxhone.verify(*pair("a = Abs(x) n = Neg(a) y = Sqrt(n)", "Sqrt", "Log"))


@pytest.mark.parametrize("mask", ["-1e9", "-1e4", "-3.4e38"])
def test_a_mask_in_an_output_hides_no_error_beside_it(mask):
    constants = f"<float c = {{0.125}}, float[4] mask = {{0, 0, 0, {mask}}}>"
    body = "s = Mul(x, c) y = Add(s, mask)"
    assert not onnxhone.verify(*pair(body, "0.125", "1", constants=constants)).agree
    assert onnxhone.verify(*pair(body, "0.125", "0.12500002", constants=constants)).agree


def branching(condition, second="int64 k"):
    return f"""g (float[N,4] x, {second}) => (float[N,4] y) <int64 rate = {{16000}}, float far = {{500}}> {{
        {condition}
        [choice] y = If(c) <then_branch = t () => (float[N,4] a) {{ a = Erf(x) }},
                            else_branch = e () => (float[N,4] b) {{ b = Sin(x) }}>
    }}"""


@pytest.mark.parametrize("side", ["Erf", "Sin"])
@pytest.mark.parametrize(
    "text",
    [
        branching("c = Not(k)", "bool k"),
        branching("c = Equal(k, rate)"),
        branching("m = ReduceMax<keepdims=0>(k) c = Greater(m, far)", "float[3] k"),
    ],
    ids=["a flag", "one number", "a threshold"],
)
def test_both_branches_are_driven(text, side):
    assert not onnxhone.verify(parse(text), parse(text.replace(side, "Tanh"))).agree
    assert "not checked" not in str(onnxhone.verify(parse(text), parse(text)))


def test_a_wrong_rule_in_a_rare_branch_is_named(install):
    install("wrong", WRONG)
    with pytest.raises(onnxhone.VerificationError, match="erf_is_tanh"):
        onnxhone.optimize(parse(branching("c = Equal(k, rate)")), "wrong", verify=True)


def test_a_branch_that_did_not_run_is_named():
    model, x = parse(branching("c = Equal(k, rate)")), normal(2, 4)
    rare, usual = ({"x": x, "k": np.array(k)} for k in (16000, 8000))
    assert onnxhone.verify(model, model, feeds=usual).notes == [
        "not checked, since it did not run on any inputs: the then branch of If node 'choice'"
    ]
    assert onnxhone.verify(model, model, feeds=[usual, rare]).notes == []


@pytest.mark.parametrize(
    ("size", "cause"),
    [(3, None), (300, "Mul node 'square' reaches 9e+04"), (1e-4, "Mul node 'square' stays below")],
)
def test_float16_is_held_to_its_range_though_the_cpu_provider_is_not(size, cause):
    text = """g (float[2] x) => (float[2] y) {{
        h = Cast<to={}>(x) [square] s = Mul(h, h) r = Sqrt(s) y = Cast<to=1>(r)
    }}"""
    wide, half, x = parse(text.format(1)), parse(text.format(10)), np.full(2, size, np.float32)
    verification = onnxhone.verify(wide, half, feeds={"x": x})
    assert verification.agree == (cause is None)
    assert cause is None or f"within float16's range: {cause}" in str(verification)
    # An overflow that the original has too is no difference.
    assert onnxhone.verify(half, half, feeds={"x": x}).agree


def test_a_long_verification_shows_its_stages(command, tmp_path, monkeypatch):
    monkeypatch.setattr("onnxhone._driver.cli.progress._PATIENCE", -1)
    onnx.save(pair("y = Tanh(x)", "", "")[0], path := tmp_path / "m.onnx")
    stages = command("verify", path, path)[2].splitlines()
    assert stages[0] == "verifying: loading the original"
    assert stages[-1] == "verifying: the second model, input set 4 of 4"


def painted(last, gain=1.0):
    text = f"""g (float[1,3,96,96] x) => (uint8[1,3,?,?] y) <float top = {{255}}> {{
        c = Conv(x, w) t = {last}(c) p = Sigmoid(t) b = Mul(p, top) y = Cast<to = 2>(b) }}"""
    return with_weights(parse(text), w=normal(3, 3, 3, 3) * np.float32(gain / 10))


def test_an_image_may_differ_by_the_pixels_that_rounding_flips_and_no_more():
    half = onnxhone.optimize(painted("Identity"), [], max_float_type="float16")
    assert onnxhone.verify(painted("Identity"), half).agree
    assert not onnxhone.verify(painted("Identity"), painted("Neg")).agree
    assert not onnxhone.verify(painted("Identity"), painted("Identity", 1.001)).agree


@pytest.mark.parametrize("sign", [1, -1])
def test_scores_are_judged_beside_boxes(sign):
    def detector(sign):
        text = """g (float[N,8] x) => (float[N,8] y) <float side = {640}> {
            a = MatMul(x, w) s = Sigmoid(a) boxes = Mul(s, side)
            c = MatMul(x, u) scores = Sigmoid(c) y = Concat<axis = 1>(boxes, scores) }"""
        return with_weights(parse(text), w=normal(8, 4), u=sign * normal(8, 4, seed=1))

    half = onnxhone.optimize(detector(sign), [], max_float_type="float16")
    assert onnxhone.verify(detector(1), half).agree == (sign == 1)


def test_an_empty_cache_is_tried():
    signature = "(float[B,2,S,4] x, float[B,2,P,4] k) => (float[B,2,?,4] y)"
    body = """j = Concat<axis = 2>(k, x) n = Shape<start = 2, end = 3>(k) any = Max(n, one)
        m = Min(any, one) f = Cast<to = 1>(m) y = Mul(j, f)"""
    models = pair(body, "Max(n, one)", "Identity(n)", signature, "<int64[1] one = {1}>")
    assert not onnxhone.verify(*models).agree


def test_a_step_that_flips_inside_a_four_bit_layer_is_no_difference():
    def decoder(nudge=1.0, last=1.0):
        text = """g (float[N,64] x) => (float[N,64] y) { a = Mul(x, gain)
            m = com.microsoft.MatMulNBits<K = 64, N = 64, bits = 4, block_size = 32, accuracy_level = 4>(a, w, s)
            y = Mul(m, out) }"""
        packed = np.random.default_rng(0).integers(0, 256, (64, 2, 16), np.uint8)
        gains = {
            "gain": normal(64) * np.float32([1, nudge] * 32),
            "out": normal(64) * np.float32(last),
        }
        return with_weights(
            parse(text, domains=["com.microsoft"]), w=packed, s=normal(128), **gains
        )

    feeds = {"x": normal(500, 64, seed=2)}
    verification = onnxhone.verify(decoder(), decoder(1.00002), feeds=feeds)
    assert verification.agree and verification.checks[0].error > 1e-4
    assert not onnxhone.verify(decoder(), decoder(last=1.01), feeds=feeds).agree


def test_an_output_that_cannot_be_judged_is_an_error():
    chaos = "<float huge = {1e7}, float near = {1.0000002}>"
    a, b = pair(
        "s = Mul(x, huge) y = Sin(s)", "s = Mul(x,", "t = Mul(x, near) s = Mul(t,", constants=chaos
    )
    with pytest.raises(onnxhone.Error, match="cannot judge 'y', with an error of"):
        onnxhone.verify(a, b)
    signature = "(float[N] x) => (float[?] y, float[N] z)"
    body = "rare = Greater(x, far) y = Compress(x, rare) z = Neg(x)"
    with pytest.raises(onnxhone.Error, match=r"cannot judge 'y'.* no element"):
        onnxhone.verify(
            *pair(body, "Compress(x", "Compress(rare", signature, "<float far = {1e3}>")
        )


def test_sizes_of_one_name_differ_only_where_the_graph_shows_that_they_may():
    signature = "(float[B,seq,2] x, float[B,seq,2] past) => (float[?,?,?] y)"
    body = "n = Shape<start=1, end=2>(past) f = Cast<to=1>(n) s = Add(x, f) y = Concat<axis=1>(s, past)"
    assert not onnxhone.verify(*pair(body, "(past) f", "(x) f", signature)).agree
    body = body.replace("Concat<axis=1>(s, past)", "Neg(s)")
    assert onnxhone.verify(*pair(body, "(past) f", "(x) f", signature)).agree


def test_bytes_span_their_range():
    body, signature = "s = Cast<to=2>(x) y = Cast<to=1>(s)", "(uint8[8,8] x) => (float[8,8] y)"
    assert not onnxhone.verify(*pair(body, "to=2", "to=3", signature)).agree


def test_inputs_grow_until_they_pass_a_threshold():
    body = "c = Greater(x, far) s = Abs(x) y = Where(c, s, zero)"
    models = pair(body, "Abs", "Neg", constants="<float far = {200}, float zero = {0}>")
    assert not onnxhone.verify(*models).agree
