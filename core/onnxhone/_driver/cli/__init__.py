"""The command line. Only click is imported before a command needs more."""

import signal
import threading
import warnings

import click

from onnxhone._driver.cli.commands import onnxhone
from onnxhone._errors import Error, ModelWarning, PackWarning, VerificationError


def main(argv: list[str]) -> int:
    """Exit status: 0 done, 1 the models differ, 2 bad input or usage."""
    if argv and argv[0] not in (*onnxhone.commands, "--help", "-h", "--version"):
        argv = ["optimize", *argv]
    if threading.current_thread() is threading.main_thread():
        # So that a polite kill, like Ctrl-C, leaves no half-written file behind.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    with warnings.catch_warnings():
        for category in (ModelWarning, PackWarning):
            warnings.simplefilter("always", category)
        warnings.showwarning = lambda message, *_, **__: _say("warning", str(message))
        try:
            return int(onnxhone.main(argv, "onnxhone", standalone_mode=False) or 0)
        except click.ClickException as error:
            # Since click 8.2, the help for a command without arguments comes as an error.
            if type(error).__name__ == "NoArgsIsHelpError":
                error.show()
            else:
                _say("error", error.format_message())
        except (click.Abort, KeyboardInterrupt):
            _say("error", "interrupted")
            return 130
        except VerificationError as error:
            _say("error", str(error))
            return 1
        except Error as error:
            _say("error", str(error))
        except MemoryError:
            _say("error", "out of memory")
    return 2


def _say(kind: str, message: str) -> None:
    line = "".join(char if char.isprintable() else " " for char in message)
    click.echo(f"{kind}: {line}", err=True)
