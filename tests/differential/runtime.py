"""ONNX Runtime with its optimizer off, and ONNX's checker: the two independent judges."""

import onnx
import onnxruntime

NEWEST_OPSET = 28  # That ONNX Runtime loads.


class RefusedError(Exception):
    """ONNX Runtime cannot load a model, or fails on the inputs."""


class Session:
    def __init__(self, model):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        options.intra_op_num_threads = 1
        self._outputs = [output.name for output in model.graph.output]
        try:
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise RefusedError(str(error)) from None

    def run(self, feeds):
        try:
            return dict(zip(self._outputs, self._session.run(self._outputs, feeds)))
        except Exception as error:
            raise RefusedError(str(error)) from None


def copy_of(model):
    return onnx.ModelProto.FromString(model.SerializeToString())


def operators(graph):
    for node in graph.node:
        yield node.op_type
        for attribute in node.attribute:
            yield from operators(attribute.g)


def loadable(model):
    """The model at an opset that ONNX Runtime loads, unless that changes an operator."""
    model = copy_of(model)
    for entry in model.opset_import:
        if not entry.domain and entry.version > NEWEST_OPSET:
            schemas = [
                onnx.defs.get_schema(op, entry.version)
                for op in operators(model.graph)
                if onnx.defs.has(op)
            ]
            if all(schema.since_version <= NEWEST_OPSET for schema in schemas):
                entry.version = NEWEST_OPSET
    model.ir_version = min(model.ir_version, 13)
    return model


def exposed(model):
    """The model with every value of its main graph as an output."""
    model = copy_of(model)
    present = {"", *(output.name for output in model.graph.output)}
    present |= {  # ONNX Runtime gives no array of this type.
        info.name
        for info in model.graph.value_info
        if info.type.tensor_type.elem_type == onnx.TensorProto.BFLOAT16
    }
    inner = [name for node in model.graph.node for name in node.output if name not in present]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
    del model.graph.value_info[:]
    return model


def objection(model):
    """What the checker has against a model, if anything."""
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return str(error)
    return None
