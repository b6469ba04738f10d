"""The `onnxhone` command, and `python -m onnxhone`."""

import gc
import os
import sys


def run() -> None:
    # A run builds one large graph and frees little, so collecting would take a third of its time.
    gc.disable()
    # Starting a thread for each core costs more than the few products that are folded gain.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from onnxhone._driver.cli import main

    status = main(sys.argv[1:])
    gc.freeze()  # The interpreter collects once more as it exits.
    sys.exit(status)


if __name__ == "__main__":
    run()
