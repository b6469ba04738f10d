"""The flags that several commands share. Each has the name of an option of `optimize`."""

from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Any], Any]


def _together(*options: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _many(flag: str, metavar: str, text: str, **more: Any) -> Decorator:
    return click.option(flag, metavar=metavar, multiple=True, help=text, **more)


def _flag(flag: str, text: str) -> Decorator:
    return click.option(flag, is_flag=True, help=text)


rewriting = _together(
    _many(
        "--patterns", "A+B", "Packs and patterns to run.", default=["default"], show_default=True
    ),
    _many("--skip", "NAME", "A pattern, pack or core step to leave out."),
    _many("--option", "PACK.NAME=VALUE", "A setting that a pack declares."),
    click.option(
        "--backend",
        metavar="NAME|FILE",
        help="The engine to ship to: NAME[@VERSION], or a .toml file.",
    ),
    _many("--lower-op", "A,B", "Operators to spell with others."),
    click.option(
        "--max-rank", type=click.IntRange(1), metavar="N", help="The most axes of a value."
    ),
    click.option("--target-opset", type=int, metavar="N", help="Convert to this opset."),
    _many("--avoid-op", "A,B", "Operators that no rewrite may bring in."),
    _many("--keep", "GLOB", "Nodes and values that no rewrite may remove or change."),
    click.option(
        "--fold-limit", metavar="SIZE", help="How much constants may grow in all, such as 10MB."
    ),
    click.option(
        "--stop-after", type=click.IntRange(0), metavar="N", help="Stop after the Nth rewrite."
    ),
    _flag("--strict", "End with an error if a pack misbehaves or a node stays refused."),
    _many("--input-shape", "NAME:1,3,H,W", "Give an input this shape."),
    _many("--dim", "NAME=SIZE", "Fix a named dimension."),
    click.option(
        "--batch-axis", metavar="N|none", help="The axis that counts samples, if it was 1: 0."
    ),
    _many("--size-follows", "GLOB", "Nodes whose numbers stand for a size that is changed."),
    _many("--size-stays", "GLOB", "Nodes whose numbers only happen to equal such a size."),
    _many("--input-value", "NAME=VALUE", "Make an input a constant."),
    _many("--slice-output", "NAME[:,-1:]", "Compute only this part of an output."),
    _flag("--freeze-defaults", "Make constants of initializers that are also inputs."),
    _flag("--tensor-outputs", "Make a matrix of each output that is a sequence of maps."),
    _many("--inputs", "A,B", "Cut the graph: these values become its inputs."),
    _many("--outputs", "A,B", "Cut the graph: these values become its outputs."),
    _many("--rename", "OLD=NEW", "Rename an input or an output."),
)
narrowing = _together(
    click.option("--max-float-type", metavar="T", help="float32, float16 or bfloat16."),
    click.option("--min-float-type", metavar="T", help="Widen to float32 or float64."),
    click.option("--max-signed-type", metavar="T", help="int32, int16 or int8."),
    click.option("--max-unsigned-type", metavar="T", help="uint32, uint16 or uint8."),
    _many("--keep-wide", "GLOB", "Operators and nodes that keep their types."),
    _flag("--narrow-io", "Change the types of inputs and outputs too."),
)
tuning = _together(
    _flag("--tune", "Time the backend's uncertain choices on this machine."),
    click.option(
        "--tune-seconds", type=click.FloatRange(0), metavar="S", help="The time for that: 120."
    ),
)
feeds = _many("--feeds", "FILE.npz", "Real inputs: to verify, to tune and to measure ranges.")
comparing = _together(
    feeds,
    click.option("--rtol", type=click.FloatRange(0), metavar="X", help="Relative tolerance."),
    click.option("--atol", type=click.FloatRange(0), metavar="X", help="Absolute tolerance."),
)
engine = click.option("--backend", metavar="NAME|FILE", help="The engine to run the model on.")
check_command = click.option(
    "--check-command", metavar="CMD", help="A converter that must accept {model}, by exit status 0."
)
time_limit = click.option(
    "--time-limit", type=float, metavar="S", help="The most seconds for one load or run."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
