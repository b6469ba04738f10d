"""Build the benchmark corpus: real models as their exporters and publishers leave them.

    pip install torch==2.13.0 transformers==5.27.1 onnxscript huggingface_hub
    python -m bench.build_corpus FOLDER [NAME ...]

Writes NAME.onnx and input sets of different sizes: NAME.0.npz, NAME.1.npz and, for a model with
a key/value cache, NAME.2.npz with the cache empty.
`*_dynamo` is torch.export with optimize=False, `*_script` is the TorchScript exporter,
`*_hub` is a published file. About 5 minutes and 4 GB for everything.
"""

import argparse
import logging
import shutil
import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as hf
from huggingface_hub import hf_hub_download

from bench.detector import detector

Feeds = dict[str, np.ndarray]
RNG = np.random.default_rng(0)
TEXT_AXES = {"input_ids": {0: "batch", 1: "seq"}, "attention_mask": {0: "batch", 1: "seq"}}


def text(batch: int, seq: int) -> Feeds:
    mask = np.ones((batch, seq), np.int64)
    mask[1:, :2] = mask[1:, -2:] = 0
    return {"input_ids": RNG.integers(5, 1000, (batch, seq)), "attention_mask": mask}


def normal(*shape: int) -> np.ndarray:
    return RNG.standard_normal(shape, np.float32)


@dataclass
class Export:
    """A PyTorch model, its input sets, and the axes that stay dynamic."""

    load: Callable[[], torch.nn.Module]
    feeds: Callable[[], list[Feeds]]
    axes: dict[str, dict[int, str]]
    exporters: tuple[str, ...] = ("dynamo", "script")
    kwargs: dict[str, Any] = field(default_factory=dict)


class Positional(torch.nn.Module):
    """Calls a transformers model by position; `past_*` inputs become its key/value cache."""

    def __init__(self, model: torch.nn.Module, names: list[str], kwargs: dict[str, Any]) -> None:
        super().__init__()
        self.model, self.names, self.kwargs = model, names, kwargs

    def forward(self, *args: torch.Tensor) -> Any:
        named = dict(zip(self.names, args, strict=True))
        past = [named.pop(name) for name in self.names if name.startswith("past_")]
        if not past:
            return self.model(**named, **self.kwargs)[0]
        cache: Any = hf.DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
        first = self.model(**named, past_key_values=cache, use_cache=True)[0]
        return first, *(t for layer in cache.layers for t in (layer.keys, layer.values))


def text_model(repo: str, auto: Any = hf.AutoModel, **load: Any) -> Export:
    return Export(
        lambda: auto.from_pretrained(repo, **load), lambda: [text(2, 11), text(1, 128)], TEXT_AXES
    )


def image_model(load: Callable[[], torch.nn.Module], *exporters: str) -> Export:
    return Export(
        load,
        lambda: [{"pixel_values": normal(batch, 3, 224, 224)} for batch in (2, 1)],
        {"pixel_values": {0: "batch"}},
        exporters or ("dynamo", "script"),
    )


def cached_decoder(
    load: Callable[[], torch.nn.Module], layers: int, *more: tuple[int, int, int]
) -> Export:
    """`more` has the batch, the new tokens and the past ones of further input sets."""
    names = [f"past_{kind}_{layer}" for layer in range(layers) for kind in ("key", "value")]

    def step(batch: int, seq: int, past: int) -> Feeds:
        # The model fills the cache. On noise it amplifies rounding, and then disagrees with itself.
        whole = text(batch, past + seq)
        with torch.no_grad():
            cache = load()(**{k: torch.from_numpy(v) for k, v in whole.items()}).past_key_values
        kept = (t[:, :, :past].numpy() for one in cache.layers for t in (one.keys, one.values))
        new = {"input_ids": whole["input_ids"][:, past:]}
        return whole | new | dict(zip(names, kept, strict=True))

    sizes = [(2, 5, 7), (1, 1, 128), (2, 9, 0), *more]
    axes = TEXT_AXES | {"attention_mask": {0: "batch", 1: "total"}}
    axes |= {name: {0: "batch", 2: "past"} for name in names}
    return Export(load, lambda: [step(*one) for one in sizes], axes, ("script",))


def perturbed(model: torch.nn.Module) -> torch.nn.Module:
    """A new model's biases are all 0 and its scales all 1, which no trained model's are."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.02 * torch.randn_like(parameter))
    return model


def swin() -> torch.nn.Module:
    return perturbed(
        hf.SwinModel(hf.SwinConfig(embed_dim=48, depths=[2, 2, 2], num_heads=[3, 6, 12]))
    )


def smollm() -> Any:
    return hf.AutoModel.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32)


NO_CACHE = {"use_cache": False}
EXPORTS = {
    "bert": text_model("sentence-transformers/all-MiniLM-L6-v2"),
    "gpt2": Export(
        lambda: hf.AutoModel.from_pretrained("distilbert/distilgpt2", attn_implementation="eager"),
        lambda: [text(2, 11), text(1, 128)],
        TEXT_AXES,
        kwargs=NO_CACHE,
    ),
    "llama": Export(smollm, lambda: [text(2, 11), text(1, 128)], TEXT_AXES, kwargs=NO_CACHE),
    "llamakv": cached_decoder(smollm, layers=30),
    "t5enc": Export(
        lambda: hf.T5EncoderModel.from_pretrained("google-t5/t5-small"),
        lambda: [text(2, 11), text(1, 128)],
        TEXT_AXES,
        ("script",),
    ),
    "whisperenc": Export(
        lambda: hf.AutoModel.from_pretrained("openai/whisper-tiny").encoder,
        lambda: [{"input_features": normal(batch, 80, 3000)} for batch in (2, 1)],
        {"input_features": {0: "batch"}},
    ),
    "dinov2": image_model(lambda: hf.AutoModel.from_pretrained("facebook/dinov2-small")),
    "resnet50": image_model(lambda: hf.AutoModel.from_pretrained("microsoft/resnet-50")),
    "swin": image_model(swin, "script"),
    "detector": Export(
        lambda: perturbed(detector()),
        lambda: [{"images": normal(2, 3, 128, 192)}, {"images": normal(1, 3, 320, 320)}],
        {"images": {0: "batch", 2: "height", 3: "width"}},
        ("script",),
    ),
}


def minilm_feeds() -> list[Feeds]:
    return [
        f | {"token_type_ids": np.zeros_like(f["input_ids"])} for f in (text(2, 11), text(1, 128))
    ]


def kokoro_feeds() -> list[Feeds]:
    speed = np.ones(1, np.float32)
    return [
        {"input_ids": RNG.integers(1, 100, (1, n)), "style": normal(1, 256) / 10, "speed": speed}
        for n in (9, 14)
    ]


def piper_feeds() -> list[Feeds]:
    no_noise = np.array([0, 1, 0], np.float32)
    return [
        {"input": RNG.integers(1, 100, (1, n)), "input_lengths": np.array([n]), "scales": no_noise}
        for n in (17, 40)
    ]


KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
PIPER_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PUBLISHED = {
    "minilm_hub": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", minilm_feeds),
    "minilm_int8_hub": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", minilm_feeds),
    "kokoro_hub": (KOKORO, "onnx/model.onnx", kokoro_feeds),
    "piper_hub": ("rhasspy/piper-voices", PIPER_VOICE, piper_feeds),
}
NAMES = [f"{model}_{exporter}" for model, spec in EXPORTS.items() for exporter in spec.exporters]
NAMES += PUBLISHED


def export(spec: Export, exporter: str, feeds: Feeds, path: Path) -> None:
    torch.manual_seed(0)
    names = list(feeds)
    module = Positional(spec.load(), names, spec.kwargs).eval()
    args = tuple(torch.from_numpy(array) for array in feeds.values())
    outputs = ["out", *(n.replace("past_", "present_") for n in names if n.startswith("past_"))]
    common: dict[str, Any] = {"input_names": names, "output_names": outputs}
    if exporter == "script":
        torch.onnx.export(
            module, args, path, dynamo=False, dynamic_axes=spec.axes, opset_version=17, **common
        )
        return
    shapes = (tuple(spec.axes[name] for name in names),)
    program = torch.onnx.export(
        module,
        args,
        optimize=False,
        dynamic_shapes=shapes,
        opset_version=18,
        verbose=False,
        **common,
    )
    assert program is not None
    program.save(path)


def build(folder: Path, name: str) -> None:
    """Write the input sets of one model, and the model unless it is there already."""
    path = folder / f"{name}.onnx"
    model, exporter = name.rsplit("_", 1)
    feeds = PUBLISHED[name][2]() if name in PUBLISHED else EXPORTS[model].feeds()
    for index, arrays in enumerate(feeds):
        np.savez(folder / f"{name}.{index}.npz", allow_pickle=False, **arrays)
    if path.exists():
        return
    if name in PUBLISHED:
        shutil.copy(hf_hub_download(*PUBLISHED[name][:2]), path)
    else:
        export(EXPORTS[model], exporter, feeds[0], path)


def what_to_build(
    command: str, description: str | None, known: Collection[str], noun: str
) -> tuple[Path, Collection[str]]:
    """The folder, which is made, and the names on the command line, or else all that are known."""
    parser = argparse.ArgumentParser(
        prog=f"python -m {command}",
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(known)}")
    arguments = parser.parse_args()
    if unknown := sorted(set(arguments.names) - set(known)):
        parser.error(f"no such {noun}: {', '.join(unknown)}")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    return arguments.folder, arguments.names or known


def main() -> None:
    folder, names = what_to_build("bench.build_corpus", __doc__, NAMES, "model")
    warnings.filterwarnings("ignore")
    logging.disable(logging.WARNING)
    hf.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    for name in names:
        build(folder, name)
        print(name, flush=True)


if __name__ == "__main__":
    main()
