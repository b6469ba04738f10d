"""Ordinary files: the ways in which one model is stored."""

import hashlib
from pathlib import Path

import onnx

from tests.files.building import Cases, Good, make, save, save_external, write

CASES = Cases()


def save_text(folder: Path, form: str, newline: bytes = b"\n", prefix: bytes = b"") -> Good:
    text = onnx.serialization.registry.get(form).serialize_proto(make())
    return Good(write(folder / f"model.{form}", prefix + text.replace(b"\n", newline)), make())


@CASES.add
def external_one_file(folder: Path) -> Good:
    """All weights in model.onnx.data."""
    return save_external(folder, "model.onnx.data")


@CASES.add
def external_file_per_tensor(folder: Path) -> Good:
    """Each weight in a file of its own name, with no offset or length given."""
    return save_external(folder, "{}")


@CASES.add
def external_subfolder(folder: Path) -> Good:
    """Weights in a subfolder."""
    return save_external(folder, "weights/all.bin")


@CASES.add
def external_gaps(folder: Path) -> Good:
    """Weights in reverse order at unaligned offsets, with filler around them."""
    return save_external(folder, "weights.bin", gap=1001)


@CASES.add
def hugging_face_cache(folder: Path) -> Good:
    """The model and its data are symbolic links into a blobs folder."""
    repository = folder / "models--example--tiny"
    good = save_external(repository / "snapshots" / ("5f" * 20) / "onnx", "model.onnx_data")
    for file in sorted(good.path.parent.iterdir()):
        content = file.read_bytes()
        blob = write(repository / "blobs" / hashlib.sha256(content).hexdigest(), content)
        file.unlink()
        file.symlink_to(f"../../../blobs/{blob.name}")
    return good


@CASES.add
def odd_path(folder: Path) -> Good:
    """Spaces and non-ASCII letters in the names of the folder, the model and its data."""
    return save_external(folder / "My Models (été)", "模型 v2.data", "模型 v2.onnx")


@CASES.add
def onnxtxt(folder: Path) -> Good:
    """The ONNX text syntax."""
    return save_text(folder, "onnxtxt")


@CASES.add
def onnxtxt_crlf(folder: Path) -> Good:
    """The ONNX text syntax with Windows line ends."""
    return save_text(folder, "onnxtxt", newline=b"\r\n")


@CASES.add
def onnxtxt_bom(folder: Path) -> Good:
    """The ONNX text syntax after a UTF-8 byte order mark."""
    return save_text(folder, "onnxtxt", prefix=b"\xef\xbb\xbf")


@CASES.add
def textproto(folder: Path) -> Good:
    """The protobuf text format."""
    return save_text(folder, "textproto")


@CASES.add
def json_format(folder: Path) -> Good:
    """The protobuf JSON format."""
    return save_text(folder, "json")


@CASES.add
def upper_case_extension(folder: Path) -> Good:
    """A binary model named MODEL.ONNX."""
    return save(folder, make(), "MODEL.ONNX")


@CASES.add
def no_extension(folder: Path) -> Good:
    """A binary model with no extension."""
    return save(folder, make(), "model")
