"""Write graphs of about N nodes, in shapes that expose work growing faster than the graph.

python -m bench.build_scale FOLDER N [N ...]
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import onnx

HEAD = '<ir_version: 10, opset_import: ["": 18]>'
SIGNATURE = "(float[B,S,8] x, bool flag) => (float[?,?,8] y)"
CONSTANTS = "<int64 zero = {0}, int64 one = {1}, int64[1] axis0 = {0}, int64[1] axis1 = {1}, \
int64[2] heads = {2, 4}, int64[1] width = {8}, float unit = {1}>"


def stack(n: int) -> Iterator[str]:
    """Layers with the shape arithmetic that exporters leave: 1 node in 14 does real work."""
    layers = n // 14
    for i in range(layers):
        x = f"y{i - 1}" if i else "x"
        yield f"s{i} = Shape({x}) b{i} = Gather(s{i}, zero) t{i} = Gather(s{i}, one)"
        yield f"ub{i} = Unsqueeze(b{i}, axis0) ut{i} = Unsqueeze(t{i}, axis0)"
        yield f"c{i} = Concat<axis=0>(ub{i}, ut{i}, heads) r{i} = Reshape({x}, c{i})"
        yield f"p{i} = Transpose<perm=[0,2,1,3]>(r{i}) q{i} = Transpose<perm=[0,2,1,3]>(p{i})"
        yield f"d{i} = Concat<axis=0>(ub{i}, ut{i}, width) m{i} = Reshape(q{i}, d{i})"
        yield f"k{i} = Cast<to=1>(m{i}) u{i} = Mul(k{i}, unit) y{i} = Tanh(u{i})"
    yield f"y = Neg(y{layers - 1})"


def chain(n: int) -> Iterator[str]:
    """One run of transposes that collapses pair by pair."""
    for i in range(n):
        yield f"t{i} = Transpose<perm=[1,0,2]>({f't{i - 1}' if i else 'x'})"
    yield f"y = Neg(t{n - 1})"


def fan(n: int) -> Iterator[str]:
    """One value with thousands of Slice consumers that do not tile it."""
    for i in range(n // 3):
        yield f"e{i} = Constant<value_ints=[{i + 1}]>() s{i} = Slice(x, axis0, e{i}, axis1)"
        yield f"r{i} = Relu(s{i})"
    yield f"y = Concat<axis=1>({', '.join(f'r{i}' for i in range(n // 3))})"


def branches(n: int) -> Iterator[str]:
    """Many small subgraphs that read values of the outer graph."""
    for i in range(n // 4):
        x = f"y{i - 1}" if i else "x"
        then = f"then{i} () => (float[B,S,8] a{i}) {{ m{i} = Mul({x}, unit) a{i} = Tanh(m{i}) }}"
        other = f"else{i} () => (float[B,S,8] b{i}) {{ b{i} = Relu({x}) }}"
        yield f"y{i} = If(flag) <then_branch = {then}, else_branch = {other}>"
    yield f"y = Neg(y{n // 4 - 1})"


FAMILIES = (stack, chain, fan, branches)


def model(family: Callable[[int], Iterator[str]], size: int) -> onnx.ModelProto:
    body = "\n".join(family(size))
    return onnx.parser.parse_model(f"{HEAD} {family.__name__} {SIGNATURE} {CONSTANTS} {{ {body} }}")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m bench.build_scale",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("sizes", nargs="+", type=int, metavar="N")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for size in arguments.sizes:
        for family in FAMILIES:
            onnx.save(model(family, size), arguments.folder / f"{family.__name__}_{size}.onnx")


if __name__ == "__main__":
    main()
