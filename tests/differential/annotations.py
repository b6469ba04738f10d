"""Whether the types and shapes written in a model are those that its values have in a run."""

import numpy as np
import onnx


def assert_true(model, feeds, values):
    """`values` are the results of the exposed model. Python itself evaluates the expressions."""
    sizes = {
        dim.dim_param: size
        for given in model.graph.input
        if given.name in feeds and given.type.HasField("tensor_type")
        for dim, size in zip(given.type.tensor_type.shape.dim, feeds[given.name].shape)
    }
    for info in model.graph.value_info:
        array, tensor = values.get(info.name), info.type.tensor_type
        if not isinstance(array, np.ndarray) or not tensor.elem_type:
            continue
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        assert array.dtype == dtype, f"{info.name} is annotated as {dtype}, but is {array.dtype}"
        if tensor.HasField("shape"):
            claims = [_claim(dim, size, sizes) for dim, size in zip(tensor.shape.dim, array.shape)]
            true = len(tensor.shape.dim) == array.ndim and all(
                claim in (None, size) for claim, size in zip(claims, array.shape)
            )
            assert true, f"{info.name} is annotated as {claims}, but is {array.shape} for {sizes}"


def _claim(dim, actual, sizes):
    if dim.HasField("dim_value"):
        return dim.dim_value
    if not dim.dim_param:
        return None
    if dim.dim_param in sizes or dim.dim_param.isidentifier():
        return sizes.setdefault(dim.dim_param, actual)  # A new name must only stay one size.
    return eval(dim.dim_param, {"__builtins__": {"min": min, "max": max}}, sizes)
