"""Small models for the prover, written as their nodes alone."""

import re

_INPUTS = {"x": "float[1,2,3]", "m": "float[2,2]", "n": "float[2,2]", "i": "int32[2]"}
_INPUTS |= dict.fromkeys("qkv", "float[1,2,2]") | {"past": "float[1,2,1,1]"}
_CONSTANTS = {
    "s": "float s = {2}",
    "zero": "float zero = {0}",
    "d": "float[1] d = {3}",
    "b": "float[2] b = {1, -2}",
    "p": "float[2] p = {9, 4}",
    "c": "float[2,1] c = {2, -4}",
    "a": "float[2,2] a = {3, 1, -2, 4}",
    "w": "float[2,2,1] w = {1, 2, -3, 5}",
    "h": "float[2,1,2] h = {2, -1, 4, 3}",
    "same": "int64[3] same = {1, 2, 2}",
    "e": "int32 e = {3}",
    "f": "int32[1] f = {4}",
}


def examples(*bodies: str, opset: int = 18) -> list[str]:
    """Each body computes y from some of the inputs and constants above."""

    def model(body: str) -> str:
        read = set(re.findall(r"\w+", body))
        inputs = ", ".join(f"{kind} {name}" for name, kind in _INPUTS.items() if name in read)
        constants = ", ".join(text for name, text in _CONSTANTS.items() if name in read)
        header = f'<ir_version: 10, opset_import: ["": {opset}]>'
        return f"{header} g ({inputs}) => (y) {constants and f'<{constants}>'} {{{body}}}"

    return list(map(model, bodies))
