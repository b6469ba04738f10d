"""The layout of a corpus folder: NAME.onnx, and input sets NAME.0.npz, NAME.1.npz and on."""

import argparse
from pathlib import Path


def add_corpus_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="MODELS", help="from bench.build_corpus")
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: every model")


def chosen_models(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> list[Path]:
    """The models that the command line names; a usage error if one is missing or incomplete."""
    folder: Path = arguments.folder
    models = [folder / f"{name}.onnx" for name in arguments.names] or sorted(folder.glob("*.onnx"))
    if not models:
        parser.error(f"no models in {folder}; run python -m bench.build_corpus {folder}")
    for model in models:
        if not model.is_file() or not input_sets(model):
            parser.error(f"{model} or its input sets are missing")
    return models


def input_sets(model: Path) -> list[Path]:
    return sorted(model.parent.glob(f"{model.stem}.*.npz"))
