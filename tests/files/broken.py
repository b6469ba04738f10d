"""Files to refuse, each with the words that a good message would use."""

import pickle
import zipfile
from pathlib import Path

import onnx

from tests.files.building import WIDTH, Bad, Cases, make, save, save_external, write

CASES = Cases()


@CASES.add
def missing_file(folder: Path) -> Bad:
    """A path at which there is nothing."""
    return Bad(folder / "model.onnx", ["no such", "not found", "not exist", "missing", "find"])


@CASES.add
def empty_file(folder: Path) -> Bad:
    """No bytes, which protobuf reads as a model with no graph."""
    return Bad(write(folder / "model.onnx", b""), ["empty", "0 bytes", "zero bytes", "no graph"])


@CASES.add
def truncated(folder: Path) -> Bad:
    """A download that stopped halfway."""
    content = make().SerializeToString()
    keywords = ["truncat", "corrupt", "incomplete", "cut ", "damaged", "pars", "decod"]
    keywords += ["not an onnx", "not a valid onnx"]
    return Bad(write(folder / "model.onnx", content[: len(content) // 2]), keywords)


@CASES.add
def lfs_pointer(folder: Path) -> Bad:
    """What a clone without Git LFS leaves in place of the model."""
    text = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'4d' * 32}\nsize 102400\n"
    return Bad(write(folder / "model.onnx", text.encode()), ["lfs", "large file storage"])


@CASES.add
def html_page(folder: Path) -> Bad:
    """The page about a model, saved in place of the model."""
    text = b"\n\n<!DOCTYPE html>\n<html><head><title>model.onnx</title></head><body></body></html>"
    return Bad(write(folder / "model.onnx", text), ["html", "web page", "webpage"])


@CASES.add
def pytorch_checkpoint(folder: Path) -> Bad:
    """A zip archive laid out as torch.save writes it."""
    path = folder / "model.pt"
    members = {"data.pkl": pickle.dumps({}, 2), "data/0": bytes(256), "version": b"3\n"}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(f"model/{name}"), content)
    return Bad(path, ["zip", "torch", "checkpoint", "archive"])


@CASES.add
def a_folder(folder: Path) -> Bad:
    """A folder, with no model in it."""
    path = write(folder / "model.onnx" / "config.json", b"{}").parent
    return Bad(path, ["directory", "folder", "not a file", "not a regular file"])


@CASES.add
def external_missing(folder: Path) -> Bad:
    """The model was copied without its data file."""
    path = save_external(folder, "weights.bin").path
    (folder / "weights.bin").unlink()
    return Bad(path, ["weights.bin", "external", "data file"])


@CASES.add
def external_too_short(folder: Path) -> Bad:
    """The data file ends inside the last weight."""
    path, data = save_external(folder, "weights.bin").path, folder / "weights.bin"
    write(data, data.read_bytes()[:-100])
    return Bad(path, ["weights.bin", "external", "data file", "short", "truncat"])


@CASES.add
def external_outside(folder: Path) -> Bad:
    """The data file exists, but in the parent of the model's folder."""
    path = save_external(folder / "inner", "../weights.bin").path
    return Bad(path, ["outside", "escape", "../", "traversal", "inside", "within"])


@CASES.add
def raw_data_length(folder: Path) -> Bad:
    """A weight with fewer bytes than its shape needs."""
    model = make()
    model.graph.initializer[0].raw_data = model.graph.initializer[0].raw_data[:-8]
    return Bad(save(folder, model).path, ["w1", "raw_data", "bytes", "size", "length"])


@CASES.add
def cycle(folder: Path) -> Bad:
    """Two nodes that each read the output of the other."""
    model = make("a = Add(u, b) b = Tanh(a) y = Neg(b)")
    return Bad(save(folder, model).path, ["cycl", "circular", "own output", "itself"])


@CASES.add
def undefined_input(folder: Path) -> Bad:
    """A node reads a name that nothing defines."""
    model = make("y = Add(u, ghost)")
    return Bad(save(folder, model).path, ["ghost", "undefined", "not defined", "no producer"])


@CASES.add
def two_producers(folder: Path) -> Bad:
    """Two nodes write the same name."""
    model = make("twin = Tanh(u) twin = Relu(u) y = Neg(twin)")
    keywords = ["twin", "twice", "more than once", "duplicate", "multiple", "single static"]
    return Bad(save(folder, model).path, keywords)


@CASES.add
def recursive_function(folder: Path) -> Bad:
    """A local function that calls itself."""
    head = '<domain: "local", opset_import: ["": 17, "local": 1]>'
    function = f"{head} Block (a) => (b) {{ h = Tanh(a) b = local.Block(h) }}"
    model = make("y = local.Block(u)", domain="local", functions=function)
    return Bad(save(folder, model).path, ["recurs", "itself", "cycl", "circular"])


def field(number: int, payload: bytes) -> bytes:
    """One length-delimited protobuf field."""
    head, size = [number << 3 | 2], len(payload)
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes([*head, size]) + payload


@CASES.add
def deep_nesting(folder: Path) -> Bad:
    """If nested 200 deep, which is past the limit of protobuf and so is encoded by hand."""

    def branch(name: str, body: str = "") -> onnx.GraphProto:
        return onnx.parser.parse_graph(f"{name} () => (float[N,{WIDTH}] {name}) {{ {body} }}")

    def if_node(output: str, then: bytes) -> bytes:
        other = branch(f"{output}_else", f"{output}_else = Neg(u)")
        node = onnx.helper.make_node("If", ["c"], [output], else_branch=other)
        attribute = onnx.AttributeProto(name="then_branch", type=onnx.AttributeProto.GRAPH)
        # The fields are GraphProto.node, NodeProto.attribute and AttributeProto.g.
        then = field(5, attribute.SerializeToString() + field(6, then))
        return field(1, node.SerializeToString() + then)

    graph = branch("v0", "v0 = Tanh(u)").SerializeToString()
    for level in range(1, 200):
        graph = branch(f"v{level}").SerializeToString() + if_node(f"v{level}", graph)
    model = make("", signature=f"(float[N,{WIDTH}] x, bool c) => (float[N,{WIDTH}] y)")
    graph = model.graph.SerializeToString() + if_node("y", graph)
    model.ClearField("graph")
    path = write(folder / "model.onnx", model.SerializeToString() + field(7, graph))
    return Bad(path, ["nest", "deep", "depth", "recursion"])
