"""Small graphs on which each pattern fires, for the prover to vary."""

SLICES = (
    """rows (float[2, 3, 2] x, float[2, 2] w, float[2] b) => (float[2, 1, 2] y)
    <int64[1] first = {-1}, int64[1] end = {3}, int64[1] axes = {1}> {
        p = MatMul(x, w)
        s = Add(p, b)
        r = Relu(s)
        t = Add(r, x)
        y = Slice(t, first, end, axes)
    }""",
    """columns (float[2, 2] x, float[4, 2] w, float[4] b) => (float[2, 2] y)
    <int64[1] first = {1}, int64[1] end = {3}, int64[1] axes = {1}> {
        p = Gemm<transB = 1>(x, w, b)
        y = Slice(p, first, end, axes)
    }""",
    """broadcast (float[N, 2] x, float[M, 2] z) => (float[?, 2] y)
    <int64[1] first = {0}, int64[1] end = {2}, int64[1] axes = {0}> {
        s = Mul(x, z)
        y = Slice(s, first, end, axes)
    }""",
    """heads (float[2, 4] x) => (float[2, 1, 2] y)
    <int64[3] shape = {2, 2, 2}, int64[1] first = {1}, int64[1] end = {2}, int64[1] axes = {1}> {
        n = Neg(x)
        h = Reshape(n, shape)
        t = Transpose<perm = [0, 2, 1]>(h)
        y = Slice(t, first, end, axes)
    }""",
)

GATHERS = (
    """query (float[3, 2] q, float[2, 3] k, float[3, 2] v, float[3, 3] mask) => (float[2] y)
    <int64 index = {0}> {
        s = MatMul(q, k)
        m = Add(s, mask)
        p = Softmax<axis = -1>(m)
        o = MatMul(p, v)
        y = Gather<axis = 0>(o, index)
    }""",
    """centred (float[N, 2] x) => (float[2] y)
    <int64 index = {-1}, int64[1] axes = {1}> {
        m = ReduceMean(x, axes)
        c = Sub(x, m)
        y = Gather<axis = 0>(c, index)
    }""",
    """siblings (float[4, 2] x, float[2, 2] w) => (float[2] y, float[2, 2] z)
    <int64 index = {0}, int64[2] indices = {3, 0}> {
        p = MatMul(x, w)
        y = Gather<axis = 0>(p, index)
        z = Gather<axis = 0>(p, indices)
    }""",
)

SPLITS = (
    """columns (float[2, 2] x, float[2, 4] w) => (float[2, 1] y, float[2, 2] z)
    <int64[3] lengths = {1, 1, 2}> {
        p = MatMul(x, w)
        y, unused, z = Split<axis = 1>(p, lengths)
    }""",
    """rows (float[3, 2] x, float[2] b) => (float[1, 2] y, float[1, 2] z) {
        s = Add(x, b)
        unused, y, z = Split<axis = 0, num_outputs = 3>(s)
    }""",
)

LOOKUPS = (
    """position (float[3, 2] x, float[3, 1] b, int64 index) => (float[2] y) {
        p = Sub(x, b)
        y = Gather<axis = 0>(p, index)
    }""",
    """pairs (float[2, 2] x, int64[2, 1] at) => (float[2] y)
    <int64[2, 1] items = {0, 1}> {
        p = Sigmoid(x)
        indices = Concat<axis = 1>(items, at)
        y = GatherND(p, indices)
    }""",
)

PADDED = tuple(
    f"""<ir_version: 11, opset_import: ["": 23]> g (float[2, 2, 2] x, bool[2, 2] keep) => (y)
    <float[2, 2] w = {{1, -1, 0.5, 2}}, int64[2] axes = {{1, 2}}, int64[1] last = {{2}},
     int64 first = {{0}}> {{
        p = MatMul(x, w)
        m = Unsqueeze(keep, axes)
        mask = Concat<axis = 2>(m, m)
        a = Attention<q_num_heads = 1, kv_num_heads = 1>(p, p, x, mask)
        {head}
    }}"""
    for head in (
        "y = Gather<axis = 1>(a, first)",
        "e = Unsqueeze(keep, last) f = Cast<to = 1>(e) y = Mul(a, f)",
    )
)
