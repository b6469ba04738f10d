"""Small graphs for the prover to vary, for the patterns that random ones would rarely meet."""

SPLIT_NO_OP = "(float[2,3] x) => (y) <int64[1] n = {3}> { y = Split<axis=1>(x, n) }"
SHAPE_FROM_INPUTS = """(float[N,M] x) => (n, m) <int64 i = {0}, int64[1] a = {1}, int64[1] b = {2}>
    { t = Transpose(x) s = Shape(t) n = Gather(s, i) m = Slice(s, a, b) }"""

CONSTANT_RESHAPE = (
    """(float[N,4] x) => (y) <int64[2] c = {2,-1}>
    { n = Shape<end=1>(x) s = Concat<axis=0>(n, c) y = Reshape(x, s) }""",
    """(float[N,1,2,M] x) => (y) <int64[1] c = {2}>
    { n = Shape<end=1>(x) m = Shape<start=3>(x) s = Concat<axis=0>(n, c, m) y = Reshape(x, s) }""",
    """(float[N,M,K] x) => (y) { n = Shape<end=1>(x) m = Shape<start=1, end=2>(x)
    k = Shape<start=2>(x) s = Concat<axis=0>(n, k, m) y = Reshape<allowzero=1>(x, s) }""",
)
# A Squeeze without axes hides the rank.
UNIT_AXES = tuple(
    f"""(float[N,2,3] x) => (y) <int64[1] a = {{{a}}}, int64[1] b = {{{b}}}>
    {{ s = Squeeze(x) t = Unsqueeze(s, a) y = {last}(t, b) }}"""
    for a, last, b in ((1, "Unsqueeze", 0), (-1, "Unsqueeze", -2), (0, "Squeeze", 0))
)
UNIT_AXES += (
    """(float[N,2] x) => (y) <int64[2] a = {0, 2}, int64[1] i = {0}, int64[1] j = {1}>
    { s = Squeeze(x) t = Unsqueeze(s, a) r = Identity(t) u = Squeeze(r, i) y = Squeeze(u, j) }""",
)
RESHAPE_STACK = (
    """(float[2,3] a, float[2,3] b) => (y) <int64[1] i = {1}>
    { u = Unsqueeze(a, i) v = Unsqueeze(b, i) y = Concat<axis=1>(u, v) }""",
    """(float[2,2,3] a, float[2,2,3] b) => (y) <int64[2] s = {2,6}>
    { u = Reshape(a, s) v = Reshape(b, s) t = Concat<axis=1>(u, v) y = Flatten<axis=0>(t) }""",
    """(float[2,2,3] a, float[2,3,2] b) => (y) <int64[2] s = {2,6}>
    { u = Reshape(a, s) v = Reshape(b, s) y = Concat<axis=1>(u, v) }""",
)

_INNER = (
    "s = Mul(a, c) r = Relu(s)",
    "s = Mul(a, c) r = Concat<axis=-1>(a, s)",
    "s = Mul(a, c) m = ReduceSum(s, i) r = Sub(a, m)",
    "s = Mul(a, c) m = ReduceMean(s, i) r = Sub(a, m)",
    "s = Slice(c, j, i) t = Pad(a, p) u = Softmax(t) r = Add(u, s)",
)
_OPERANDS = "float[2] c = {1,-2}, int64[1] i = {-1}, int64[1] j = {0}, int64[6] p = {0,0,1,0,0,0}"
TRANSPOSE_REGION = (
    *(
        f"""(float[2,2,3] x) => (y) <{_OPERANDS}>
        {{ a = Transpose<perm=[2,0,1]>(x) {inner} y = Transpose<perm=[1,2,0]>(r) }}"""
        for inner in _INNER
    ),
    """(float[2,3,2] x) => (y) <int64[2] i = {1,2}>
    { a = Transpose<perm=[0,2,1]>(x) y = ReduceSum<keepdims=0>(a, i) }""",
)
RESHAPE_REGION = (
    *(
        f"""(float[6,2] x) => (y) <{_OPERANDS}, int64[3] q = {{2,3,2}}>
        {{ a = Reshape(x, q) {inner} y = Flatten<axis=2>(r) }}"""
        for inner in _INNER
    ),
    """(float[1,4] x) => (y, z) <int64[1] i = {0}>
    { a, b = Split<axis=1, num_outputs=2>(x) y = Squeeze(a, i) z = Squeeze(b, i) }""",
)

ZERO_DIVISOR = """(int64[0] x, int64[1] d) => (y) <int64[1] s = {0}>
    { e = Expand(d, s) y = Div(x, e) }"""
EXPAND_LAST = (
    "(int64[1] x, int64[1] d) => (y) <int64[1] s = {0}> { e = Expand(d, s) y = Div(x, e) }",
    "(float[2] x, float b) => (y) <int64[1] s = {1}> { e = Expand(b, s) y = Clip(x, e) }",
    """<ir_version: 11, opset_import: ["": 24]> g (float[1] x) => (y) <int64[1] s = {2}>
    { e = Expand(x, s) y = Swish(e) }""",
)

# Indices that are computed from a size.
_FIRST_ROWS = """(float[N,2] x, float[N,2] u) => (y)
    <int64 zero = {{0}}, int64 one = {{1}}, int64[1] last = {{1}}> {{ t = Concat<axis=0>(x, x)
    s = Shape(x) n = Gather(s, zero) r = Range(zero, n, one) i = Unsqueeze(r, last) {} }}"""
GATHER_SLICE = (
    "(float[2,2,2] x) => (y) <int64[2,1] i = {0,1}> { y = GatherND<batch_dims=1>(x, i) }",
    _FIRST_ROWS.format("y = GatherND(t, i)"),
    """(float[N,2] x) => (y) <int64 zero = {0}, int64 one = {1}, int64[1] last = {1}> {
    s = Shape(x) n = Gather(s, zero) r = Range(zero, n, one) a = Unsqueeze(r, last)
    b = Mul(a, zero) i = Concat<axis=1>(a, b) y = GatherND(x, i) }""",
)
SCATTER_CONCAT = (
    _FIRST_ROWS.format("y = ScatterND(t, i, u)"),
    "(float[3] x, float[1] u) => (y) <int64[1,1] i = {1}> { y = ScatterND(x, i, u) }",
    *(
        f"""(float[N,3] x, float[N] u) => (y)
        <int64 zero = {{0}}, int64 one = {{1}}, int64[1] last = {{1}}, int64[1] at = {{{at}}}> {{
        s = Shape(x) n = Gather(s, zero) r = Range(zero, n, one) a = Unsqueeze(r, last)
        z = Mul(a, zero) b = Add(z, at) i = Concat<axis=1>(a, b) y = ScatterND(x, i, u) }}"""
        for at in (0, 1)
    ),
)
GATHER_ONE_ROW = tuple(
    f"""(float[N,2] x) => (y) <float[3,2] table = {{1,2,3,4,5,6}}> {{ s = Shape(x)
    i = ConstantOfShape<value=int64[1]{{-2}}>(s) y = Gather<axis={axis}>(table, i) }}"""
    for axis in (0, 1)
)
GRID_COMPARISON = tuple(
    f"""(float[N] x) => (y) <int64 a = {{{a}}}, int64 d = {{{d}}}, int64 low = {{0}}> {{ n = Size(x)
    m = Mul(n, d) r = Range(a, m, d) y = {test}(r, low) }}"""
    for a, d, test in ((0, 1, "GreaterOrEqual"), (1, 1, "Less"), (0, -1, "Less"), (-1, 1, "Less"))
)

CONCAT_CONCAT = """(float[2,N] a, float[2,2] b) => (y)
    { t = Concat<axis=1>(a, b) u = Concat<axis=1>(b, t) y = Concat<axis=-1>(u, a) }"""
CONCAT_ADJACENT = (
    """(float[2,3] x) => (y)
    { a, b, c = Split<axis=1, num_outputs=3>(x) y = Concat<axis=1>(b, c, a) }""",
    """(float[4] x) => (y) <int64[1] i = {1}, int64[1] j = {2}, int64[1] k = {2}, int64[1] l = {-1}>
    { a = Slice(x, i, j) b = Slice(x, k, l) y = Concat<axis=0>(a, b) }""",
)
GATHER_CONCAT = tuple(
    f"(float[N] a, float[2] b) => (y) <{i}> {{ t = Concat<axis=0>(a, b) y = Gather(t, i) }}"
    for i in ("int64[2] i = {-1,-2}", "int64[0] i = {}")
)
GATHER_CONCAT += (
    """(float[N] a, float[2] b) => (y) <int64 i = {-1}>
    { c = Concat<axis=0>(a, b) t = Concat<axis=0>(b, c) y = Gather(t, i) }""",
)
SPLIT_CONCAT = """(float[N,2] a, float[N,3] b) => (y, z) <int64[2] s = {2,3}>
    { t = Concat<axis=1>(a, b) y, z = Split<axis=-1>(t, s) }"""
SHUFFLE_GATHER = (
    """(float[N,3,2] x) => (y) <int64[2] s = {1,2}> { a, b = Split<axis=1>(x, s)
    y = Concat<axis=1>(b, a) }""",
    """(float[N,4,2] x) => (y)
    <int64[1] i = {0}, int64[1] j = {1}, int64[1] k = {2}, int64[1] n = {4}>
    { a = Slice(x, i, n, j, k) b = Slice(x, j, n, j, k) t = Concat<axis=1>(b, a)
    y = Transpose<perm=[0,1,2]>(t) }""",
    """(float[N,2,2] x) => (y) { a, b = Split<axis=1, num_outputs=2>(x)
    t = Concat<axis=1>(b, a) y = Flatten<axis=2>(t) }""",
)
SLICES_SPLIT = """(float[N,4] x) => (y, z)
    <int64[1] i = {0}, int64[1] j = {1}, int64[1] k = {-3}, int64[1] l = {9}, int64[1] a = {1}>
    { y = Slice(x, i, j, a) z = Slice(x, k, l, a) }"""
SPLIT_SPLIT = """(float[2,4] x) => (a, b, c)
    { h, c = Split<axis=1, num_outputs=2>(x) a, b = Split<axis=-1, num_outputs=2>(h) }"""
UNBIND_GATHERS = """(float[N,3,1] x) => (y, z) <int64[1] i = {1}>
    { a, b, c = Split<axis=1, num_outputs=3>(x) y = Squeeze(a, i) z = Squeeze(c, i) }"""
SEQUENCE_EDITS = """(float[1] a, float[2] b, float[3] c) => (y) <int64 j = {-1}> {
    s = SequenceConstruct(a) t = SequenceInsert(s, b, j) u = SequenceInsert(t, c)
    v = SequenceErase(u, j) y = ConcatFromSequence<axis=0>(v) }"""

PAD_AVERAGE = tuple(
    f"""<ir_version: 10, opset_import: ["": 19]> g (float[1,1,4] x) => (y)
    <int64[6] p = {{0,0,0,0,0,1}}>
    {{ t = Pad(x, p) y = AveragePool<kernel_shape=[2], {more}>(t) }}"""
    for more in ("strides=[2], ceil_mode=1", "dilations=[2]")
)
RESHAPED_DILATED_CONV = """(float[1,6,1] x) => (y) <float[2,1,2] w = {1,2,3,-1},
    int64[4] s = {1,3,2,1}, int64[3] t = {2,1,3}, int64[4] u = {2,1,2,2}, int64[3] v = {1,4,2}> {
    a = Reshape(x, s) b = Transpose<perm=[2,0,3,1]>(a) c = Reshape(b, t) d = Conv(c, w)
    e = Reshape(d, u) f = Transpose<perm=[1,3,0,2]>(e) y = Reshape(f, v) }"""
FORCED_BRANCH = """(float[2,C,3] x) => (y) <int64[1] one = {1}> {
    n = Shape<start=1, end=2>(x) c = Equal(n, one)
    q = If(c) <then_branch = t () => (float[] a) { a = Squeeze(x, one) },
               else_branch = e () => (float[] b) { b = Identity(x) }>
    y = Transpose<perm=[1,0]>(q) }"""
ZERO_STATE = """(float[2,1,2] x, float[1,2,2] w) => (y) <float[1,1,2] h = {0,0}>
    { y = RNN<hidden_size=2>(x, w, w, "", "", h) }"""
