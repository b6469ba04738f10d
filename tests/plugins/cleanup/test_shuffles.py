from onnxhone.testing import assert_rewrites, assert_unchanged


def rolled(width=16, first_axis=1):
    return f"""g (float[N,16,{width}] x) => (float[?,?,?] y)
    <int64[4] image = {{-1,4,4,{width}}}, int64[6] grid = {{-1,2,2,2,2,{width}}},
     int64[3] windows = {{-1,4,{width}}}, int64[2] lengths = {{1,3}}> {{
        t = Reshape(x, image)
        a, b = Split<axis={first_axis}>(t, lengths)
        u = Concat<axis={first_axis}>(b, a)
        c, d = Split<axis=2>(u, lengths)
        v = Concat<axis=2>(d, c)
        w = Reshape(v, grid)
        p = Transpose<perm=[0,1,3,2,4,5]>(w)
        y = Reshape(p, windows)
    }}"""


def test_a_roll_and_a_partition_into_windows_are_one_gather():
    assert_rewrites("ShuffleGather", rolled(), "Gather Reshape")


def test_short_rows_are_not_gathered():
    assert_unchanged("ShuffleGather", rolled(width=2))


def test_a_roll_of_the_leading_axis_stays():
    assert_unchanged("ShuffleGather", rolled(first_axis=0).replace("[N,", "[4,"))


def merged(axis):
    return f"""g (float[N,4,16] x) => (float[?,?,?] y) <int64[1] zero = {{0}}, int64[1] one = {{1}},
     int64[1] two = {{2}}, int64[1] end = {{99}}, int64[1] axis = {{{axis}}}> {{
        even = Slice(x, zero, end, axis, two)
        odd = Slice(x, one, end, axis, two)
        y = Concat<axis=-1>(odd, even)
    }}"""


def test_merging_neighbouring_rows_is_one_gather():
    assert_rewrites("ShuffleGather", merged(1), "Gather Reshape")


def test_a_shuffle_within_rows_stays():
    assert_unchanged("ShuffleGather", merged(2))
