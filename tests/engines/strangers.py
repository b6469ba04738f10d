"""Engines with faults that no table lists: ONNX Runtime, made to misbehave."""

import os
import signal
import time

import numpy as np
import onnx

import onnxhone
from tests.models import all_nodes, normal, parse, run, with_weights


class Stranger(onnxhone.Backend):
    """`has_fault(node, nodes)` picks the nodes that show the symptom. Each load adds to `log`."""

    def __init__(self, symptom, has_fault, log=None, size=1.0):
        super().__init__("stranger", verify=True)
        self.symptom, self.has_fault, self.log, self.size = symptom, has_fault, log, size

    def open(self, path):
        if self.log:
            with open(self.log, "a") as file:
                file.write(".")
        model = onnx.load(path)
        guilty = [node for node in all_nodes(model.graph) if self.has_fault(node, model)]
        if guilty and self.symptom == "refusal":
            raise ValueError("no such layer")
        if guilty and self.symptom == "crash":
            os.kill(os.getpid(), signal.SIGSEGV)
        if guilty and self.symptom == "hang":
            time.sleep(1000)
        spoil(model.graph, {node.output[0] for node in guilty}, self.size)
        return lambda feeds: run(model, **feeds)


def spoil(graph, names, size):
    """Scale the results of these nodes by 1 + size."""
    for index, node in reversed(list(enumerate(graph.node))):
        for attribute in node.attribute:
            spoil(attribute.g, names, size)
        if (name := node.output[0]) in names:
            node.output[0] = f"{name}_true"
            graph.initializer.append(
                onnx.numpy_helper.from_array(np.float32(1 + size), f"{name}_by")
            )
            scaling = onnx.helper.make_node("Mul", [node.output[0], f"{name}_by"], [name])
            graph.node.insert(index + 1, scaling)


def of(*operators):
    return lambda node, model: node.op_type in operators


def after(first, second):
    """As in a fusion, which takes a value that nothing else needs."""

    def has_fault(node, model):
        made = {n.output[0] for n in all_nodes(model.graph) if n.op_type == first}
        made -= {output.name for output in model.graph.output}
        return node.op_type == second and node.input[0] in made

    return has_fault


def chain(count, **special):
    """`count` nodes in a row. `special` gives the operators at some places, as in at7="Relu"."""
    nodes, previous = [], "x"
    for place in range(count):
        usual = ("MatMul({}, w)", "Sin({})")[place % 2]
        call = f"{special[f'at{place}']}({{}})" if f"at{place}" in special else usual
        nodes.append(f"[n{place}] v{place} = {call.format(previous)}")
        previous = f"v{place}"
    model = parse(f"g (float[N,4] x) => (float[N,4] {previous}) {{ {' '.join(nodes)} }}", 17)
    return with_weights(model, w=(np.linalg.qr(normal(4, 4))[0] * 1.02).astype("f4"))
