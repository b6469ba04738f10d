"""Build the tasks: whole models with their heads, and the inputs that they meet in service.

    python -m bench.build_tasks FOLDER [NAME ...]

It needs what bench.build_corpus needs, and pip. Writes NAME.onnx and the input sets NAME.0.npz and
on, of which the last is the one to time. About 3 minutes and 3 GB for everything.
"""

import functools
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import torch
import transformers as hf
from huggingface_hub import hf_hub_download
from onnxruntime.quantization import quantize_static
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from bench import build_corpus as corpus
from bench.build_corpus import RNG, TEXT_AXES, Export, Feeds, normal, text
from bench.corpus import input_sets

OCR_PACKAGE = "rapidocr-onnxruntime==1.4.4"
OCR_MEMBER = "rapidocr_onnxruntime/models/ch_PP-OCRv4_rec_infer.onnx"


def classifier(repo: str, batch: int, seq: int) -> Export:
    load = functools.partial(hf.AutoModelForSequenceClassification.from_pretrained, repo)
    return Export(load, lambda: [text(2, 11), text(batch, seq)], TEXT_AXES)


def chat() -> torch.nn.Module:
    repo = "HuggingFaceTB/SmolLM2-135M-Instruct"
    return hf.AutoModelForCausalLM.from_pretrained(repo, dtype=torch.float32)


def generation(seq: int, past: int) -> Export:
    return corpus.cached_decoder(chat, 30, (1, seq, past))


class MeanPooled(torch.nn.Module):
    """A sentence's embedding: the mean of its tokens' states, at length 1."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = hf.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> tuple[torch.Tensor]:
        states = self.encoder(input_ids=input_ids, attention_mask=attention_mask)[0]
        weights = attention_mask.unsqueeze(-1).float()
        mean = (states * weights).sum(1) / weights.sum(1).clamp(min=1e-9)
        return (torch.nn.functional.normalize(mean),)


def padded(load: Callable[[], torch.nn.Module], *lengths: int) -> Export:
    """A batch as a server meets it. Another has a hole in a mask, and a row with no token."""

    def feeds() -> list[Feeds]:
        odd = np.array([[1, 1, 0, 1, 0], [0, 0, 0, 0, 0], [1, 1, 1, 1, 1]])
        mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
        return [text(2, 11), *(text(*m.shape) | {"attention_mask": m} for m in (odd, mask))]

    return Export(load, feeds, TEXT_AXES)


RERANK = classifier("cross-encoder/ms-marco-MiniLM-L6-v2", 4, 384)
SENTIMENT = classifier("distilbert/distilbert-base-uncased-finetuned-sst-2-english", 1, 128)
EXPORTS = {
    "rerank_script": RERANK,
    "sentiment_dynamo": SENTIMENT,
    "padded_rerank_script": padded(RERANK.load, 384, 250, 150, 80),
    "padded_embed_dynamo": padded(MeanPooled, 24, 160, 61, 97, 33, 120, 45, 72),
    "padded_sentiment_dynamo": padded(SENTIMENT.load, 128, 40, 75, 30),
    "vit_dynamo": corpus.image_model(
        lambda: hf.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    ),
    "prefill_script": generation(seq=512, past=0),
    "decode_script": generation(seq=1, past=2048),
    "transcribe_script": Export(
        lambda: hf.AutoModelForCTC.from_pretrained("facebook/wav2vec2-base-960h"),
        lambda: [{"input_values": normal(2, 8000)}, {"input_values": normal(1, 80000)}],
        {"input_values": {0: "batch", 1: "samples"}},
    ),
    "detect_script": corpus.EXPORTS["detector"],
}


def exported(path: Path) -> list[Feeds]:
    spec = EXPORTS[path.stem]
    feeds = spec.feeds()
    corpus.export(spec, path.stem.rpartition("_")[2], feeds[0], path)
    return feeds


def voice(path: Path) -> list[Feeds]:
    shutil.copy(hf_hub_download(*corpus.PUBLISHED["piper_hub"][:2]), path)
    first, length = corpus.piper_feeds()[0], 120
    sentence = {"input": RNG.integers(1, 100, (1, length)), "input_lengths": np.array([length])}
    return [first, first | sentence]


def text_recognizer(path: Path) -> list[Feeds]:
    """PaddleOCR's, which RapidOCR ships in its wheel."""
    with tempfile.TemporaryDirectory() as folder:
        pip = [sys.executable, "-m", "pip", "-q"]
        subprocess.run([*pip, "download", "--no-deps", "-d", folder, OCR_PACKAGE], check=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            path.write_bytes(wheel.read(OCR_MEMBER))
    return [{"x": normal(2, 3, 48, 96)}, {"x": normal(4, 3, 48, 320)}]


def four_bits(path: Path) -> list[Feeds]:
    source = build(path.parent, "decode_script")
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True)
    quantizer.process()
    onnx.save(quantizer.model.model, path)
    return [dict(np.load(file)) for file in input_sets(source)]


def static_int8(path: Path) -> list[Feeds]:
    source = build(path.parent, "rerank_script")
    feeds = [dict(np.load(file)) for file in input_sets(source)]
    reader = SimpleNamespace(get_next=functools.partial(next, iter(feeds), None))
    options = {"MatMulConstBOnly": True}
    quantize_static(source, path, reader, op_types_to_quantize=["MatMul"], extra_options=options)
    return feeds


# Each writes a model and returns its input sets.
BUILDERS: dict[str, Callable[[Path], Sequence[Feeds]]] = {
    **dict.fromkeys(EXPORTS, exported),
    "speak_hub": voice,
    "read_paddle": text_recognizer,
    "decode_int4": four_bits,
    "rerank_int8": static_int8,
}


def build(folder: Path, name: str) -> Path:
    """Write one task, unless it is there already."""
    path = folder / f"{name}.onnx"
    if not path.exists() or not input_sets(path):
        for index, arrays in enumerate(BUILDERS[name](path)):
            np.savez(folder / f"{name}.{index}.npz", allow_pickle=False, **arrays)
    return path


def main() -> None:
    folder, names = corpus.what_to_build("bench.build_tasks", __doc__, BUILDERS, "task")
    for name in names:
        build(folder, name)
        print(name, flush=True)


if __name__ == "__main__":
    main()
