"""Tiny models that the prover varies, for the patterns that random ones would rarely fire."""


def _model(inputs: str, rank: int, constants: str, nodes: str) -> str:
    header, output = '<ir_version: 11, opset_import: ["": 23]>', ",".join("?" * rank)
    constants = constants and f"<{constants}>"
    return f"{header} g ({inputs}) => (float[{output}] y) {constants} {{ {nodes} }}"


def _of_x(constants: str, nodes: str) -> str:
    return _model("float[2] x", 1, ", ".join(f"float {c}" for c in constants.split()), nodes)


GELU = (
    _of_x("r={1.41421356} o={1} h={0.5}", "t=Div(x,r) e=Erf(t) a=Add(e,o) m=Mul(x,a) y=Mul(m,h)"),
    _of_x("n={3} c={0.044715} r={0.79788456} o={1}",
          "p=Pow(x,n) q=Mul(p,c) s=Add(x,q) t=Mul(s,r) e=Tanh(t) a=Add(e,o) y=Mul(x,a)"),
    _of_x("n={3} c={0.044715} r={1.59576912}",
          "p=Pow(x,n) q=Mul(p,c) s=Add(x,q) t=Mul(s,r) e=Sigmoid(t) y=Mul(x,e)"),
    _of_x("r={-0.70710678} o={1}", "t=Mul(x,r) e=Erf(t) a=Sub(o,e) y=Mul(x,a)"),
    _of_x("o={1}", "u=Add(x,o) t=Sub(u,o) e=Erf(t) a=Add(e,o) y=Mul(x,a)"),
)  # fmt: skip
HARD_SIGMOID = (
    _of_x("b={2} l={0} h={4}", "t=Add(x,b) c=Clip(t,l,h) y=Div(c,h)"),
    _of_x("l={-1} h={1} a={0.5}", "c=Clip(x,l,h) m=Mul(c,a) y=Add(m,a)"),
    _of_x("b={2} l={0} h={4}", "u=Add(x,h) t=Sub(u,b) c=Clip(t,l,h) y=Div(c,h)"),
    _of_x("l={0} h={1}", "t=Mul(x,x) y=Clip(t,l,h)"),
)
HARD_GATE = tuple(
    _of_x("b={2} l={0} h={4}", f"{argument} c=Clip(t,l,h) m=Mul(x,c) y=Div(m,h)")
    for argument in ("t=Add(x,b)", "q=Mul(x,x) t=Add(q,x)", "u=Add(x,h) t=Sub(u,b)", "t=Div(b,x)")
)
HARD_SWISH = _model("float[2] x", 1, "", "h=HardSigmoid<alpha=0.16666667>(x) y=Mul(x,h)")


def _of_rows(nodes: str, constants: str = "") -> str:
    return _model("float[1,2,2] x", 3, "int64[1] a={2}" + constants, nodes)


_SHIFTS = (
    "m=ReduceMax(x,a) d=Sub(x,m)",
    "k=ReduceMax<keepdims=0>(x,a) m=Unsqueeze(k,a) d=Sub(x,m)",
)
_SUMS = ("t=ReduceSum(e,a)", "s=ReduceSum<keepdims=0>(e,a) t=Unsqueeze(s,a)")
SOFTMAX = [_of_rows(f"{d} e=Exp(d) {t} y=Div(e,t)") for d, t in zip(_SHIFTS, _SUMS)]
UNSHIFTED = [_of_rows(f"e=Exp(x) {t} y=Div(e,t)") for t in _SUMS]
LOG_SOFTMAX = [_of_rows(f"{d} e=Exp(d) {t} l=Log(t) y=Sub(d,l)") for d, t in zip(_SHIFTS, _SUMS)]
SHIFT = [_of_rows(f"{d} y=Softmax(d)") for d in _SHIFTS]
MASKED = _model("float[2] x, bool[2] k", 1, "float c={-8}",
    """f=Cast<to=1>(k) n=Not(k) h=Cast<to=1>(n) a=Mul(x,f) b=Mul(h,c) s=Add(a,b)
    y=Softmax(s)""")  # fmt: skip

_EPSILON, _WEIGHTS = ", float e={0.25}", ", float[2] w={2,-3}, float[2] b={1,4}"
_CENTER, _ROOT = "m=ReduceMean(x,a) d=Sub(x,m)", "t=Add(v,e) r=Sqrt(t)"
_SPREAD = f"{_CENTER} q=Mul(d,d) v=ReduceMean(q,a) {_ROOT}"
NORM: tuple[str, ...] = (
    _of_rows(f"{_SPREAD} y=Div(d,r)", _EPSILON),
    _of_rows(
        f"{_SPREAD} k=Div(w,r) p=Mul(x,k) n=Mul(m,k) o=Sub(b,n) y=Add(p,o)", _EPSILON + _WEIGHTS
    ),
    _of_rows(
        f"{_CENTER} q=Mul(x,x) u=ReduceMean(q,a) n=Mul(m,m) v=Sub(u,n) {_ROOT} y=Div(d,r)", _EPSILON
    ),
)
NORM += (NORM[1].replace(" x)", " x, float[2] w)", 1).replace("float[2] w={2,-3}, ", ""),)
RMS_NORM = _of_rows(f"q=Mul(x,x) v=ReduceMean(q,a) {_ROOT} y=Div(x,r)", _EPSILON)
BATCH_NORM = _model("float[1,2,2] x", 3,
    "int64[2] a={0,2}, float[2] w={1,1}, float[2] b={0,0}",
    f"""{_CENTER} q=Mul(d,d) v=ReduceMean<keepdims=0>(q,a) n=Squeeze(m,a)
    y=BatchNormalization<epsilon=0.25>(x,w,b,n,v)""")  # fmt: skip


def _normed(nodes: str, more: str = "") -> str:
    return _model("float[1,2,2] x", 3, _WEIGHTS[2:] + more, nodes)


_LAYER = "n=LayerNormalization(x,w,b)"
SCALED, SHIFTED = (
    (
        _normed(f"{_LAYER} y={name}(n,b)"),
        _normed(f"n=InstanceNormalization(x,w,b) t=Transpose<perm=[0,2,1]>(n) y={name}(t,b)"),
    )
    for name in ("Mul", "Add")
)
SHARED = [
    _normed(f"{_LAYER} p=Mul(n,w) {second} y=Sub(p,q)", ", int64[3] s={1,1,2}")
    for second in ("q=Mul(n,b)", "c=Neg(b) q=Mul(n,c)", "c=Reshape(b,s) q=Mul(n,c)")
]
RESHAPED = tuple(
    _model("float[1,4] x", 2, f"int64[3] s={{1,2,2}}, int64[2] t={{1,4}}, {weight}",
           "r=Reshape(x,s) n=LayerNormalization<axis=1>(r,w) y=Reshape(n,t)")
    for weight in ("float[2,2] w={1,2,3,4}", "float[2] w={1,2}")
)  # fmt: skip
TRANSPOSED = _model("float[1,2,1,2] x", 4, _WEIGHTS[2:],
    "t=Transpose<perm=[0,1,3,2]>(x) n=InstanceNormalization(t,w,b) y=Transpose(n)")  # fmt: skip
HALF = (
    _model("float16[1,2] x", 2, _WEIGHTS[2:],
        "c=Cast<to=1>(x) n=LayerNormalization(c,w,b) h=Cast<to=10>(n) y=Cast<to=1>(h)"),
    _model("float16[1,2] x, float16[2] v", 2, "", """c=Cast<to=1>(x) w=Cast<to=1>(v)
        n=LayerNormalization(c,w) h=Cast<to=10>(n) y=Cast<to=1>(h)"""),
)  # fmt: skip


def _block(mask: str, constants: str, nodes: str) -> str:
    inputs = "float[1,1,2,2] q, float[1,1,2,2] k, float[1,1,2,2] v" + mask
    return _model(inputs, 4, constants, f"d=MatMul(q,k) {nodes} y=MatMul(p,v)")


ATTENTION = (
    _block("", "float c={0.25}", "s=Mul(d,c) p=Softmax(s)"),
    _block("", "float[2] m={1,-2}", "s=Add(d,m) p=Softmax(s)"),
    _block(", bool[2,2] m", "float z={0}, float i={-inf}",
           "s=Where(m,d,i) w=Softmax(s) n=IsNaN(w) p=Where(n,z,w)"),
)  # fmt: skip

_HALVES = "u,v=Split<axis=2,num_outputs=2>(x)"
_TABLES = "float[1,2,2] x, float[1,2,1] c, float[1,2,1] s"
ROTARY = (
    _model(_TABLES, 3, "", f"""{_HALVES} a=Mul(u,c) b=Mul(v,s) d=Mul(v,c) e=Mul(u,s)
        f=Sub(a,b) h=Add(d,e) y=Concat<axis=2>(f,h)"""),
    _model(_TABLES, 3, "", f"""{_HALVES} n=Neg(v) t=Concat<axis=2>(n,u) cc=Concat<axis=2>(c,c)
        ss=Concat<axis=2>(s,s) a=Mul(x,cc) b=Mul(t,ss) y=Add(a,b)"""),
)  # fmt: skip

_SPLIT, _SWAP = "int64[4] s={1,2,2,2}", "Transpose<perm=[0,2,1,3]>"
ROTARY_HEADS = _model("float[1,2,4] x, float[1,2,1] c", 4, _SPLIT,
    f"r=Reshape(x,s) t={_SWAP}(r) y=RotaryEmbedding(t,c,c)")  # fmt: skip
ATTENTION_HEADS = _model("float[1,2,2] x", 3, "int64[4] s={1,2,2,1}, int64[3] m={1,2,2}",
    f"r=Reshape(x,s) t={_SWAP}(r) a=Attention(t,t,t) b={_SWAP}(a) y=Reshape(b,m)")  # fmt: skip
QUERY = _model("float[1,1,1,2] x, float[1,1,2,2] k", 4, "float[2,2] w={1,2,-3,4}, float[2] b={1,4}",
    "p=MatMul(x,w) q=Add(p,b) y=Attention<scale=0.25>(q,k,k)")  # fmt: skip
