"""Optimize for an engine without the faults that its backend knows by hand.

    python -m bench.engines.bare ENGINE IN OUT

Only the generated table of operators is left, so the check on the engine must find the rest.
"""

import sys

import onnxhone
from bench.engines.trials import ENGINES


def bare(engine: str) -> onnxhone.Backend:
    kind = type("Bare", (ENGINES[engine],), {"faults": (), "contextual": (), "file": None})
    return kind(f"bare-{engine}", extends=f"{engine}-operators", verify=True)


if __name__ == "__main__":
    report = onnxhone.optimize_file(*sys.argv[2:], backend=bare(sys.argv[1]))
    for repair in report.engine.repairs if report.engine else ():
        print(*repair, sep=" | ")
