from onnxhone.testing import assert_rewrites, assert_unchanged


def test_sizes_that_are_taken_apart_and_joined_are_read_at_once():
    model = """g (float[N,M,3] x) => (int64[2] y) <int64[1] zero = {0}, int64[1] one = {1}> {
        r = Relu(x)
        s = Shape(r)
        narrow = Cast<to=6>(s)
        n = Gather(narrow, zero)
        m = Gather(narrow, one)
        both = Concat<axis=0>(n, m)
        y = Cast<to=7>(both)
    }"""
    assert_rewrites("SizeArithmetic", model, "Shape")
    narrow = model.replace("int64[2] y", "int32[2] y").replace("Cast<to=7>", "Identity")
    assert_rewrites("SizeArithmetic", narrow, "Shape Cast")


def test_a_size_that_depends_on_data_is_read_where_it_is():
    model = "g (float[N] x) => (int64[2] y) { found = NonZero(x) y = Shape(found) }"
    assert_unchanged("SizeArithmetic", model)


PARTS = """g (float[N,M] x) => (int64 n, int64 m) <int64 first = {0}, int64 last = {-1}> {
    inner = %s
    s = Shape(inner)
    n = Gather(s, first)
    m = Gather(s, last)
}"""


def test_parts_of_an_inner_shape_are_read_from_the_input():
    assert_rewrites("ShapeFromInputs", PARTS % "Transpose(x)", "Shape Gather Gather")


def test_a_size_that_no_input_has_keeps_the_inner_shape():
    assert_unchanged("ShapeFromInputs", PARTS % "NonZero(x)")
