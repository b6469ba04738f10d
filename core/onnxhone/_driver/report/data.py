"""A report as JSON."""

import dataclasses
import json
import math
from typing import Any

import onnxhone
from onnxhone._rewrite.record import Census, EngineCheck, Report

FORMAT_VERSION = 1


def as_json(report: Report) -> str:
    tallies = [
        {
            "name": t.pattern,
            "pack": t.pack,
            "fired": t.fired,
            "nodes_saved": t.nodes_saved,
            "seconds": round(t.seconds, 6),
        }
        for t in report.patterns.values()
    ]
    data = {
        "format_version": FORMAT_VERSION,
        "onnxhone": onnxhone.__version__,
        "seconds": round(report.seconds, 6),
        "error": report.error,
        "before": _census(report.before),
        "after": _census(report.after),
        "patterns": tallies,
        "rewrites": [rewrite._asdict() for rewrite in report.rewrites],
        "conflicts": [conflict._asdict() for conflict in report.conflicts],
        "backend": report.backend,
        "needs": report.needs,
        "refused": [refusal._asdict() for refusal in report.refused],
        "fallback": [refusal._asdict() for refusal in report.fallback],
        "tuning": report.tuning and report.tuning._asdict(),
        "engine": report.engine and _engine(report.engine),
        "kept_wide": report.kept_wide,
        "warnings": report.warnings,
        "hints": report.hints,
        "verification": None if report.verification is None else verification(report.verification),
    }
    return json.dumps(data, indent=1, allow_nan=False) + "\n"


def _census(census: Census) -> dict[str, Any]:
    return {"nodes": census.nodes, **dataclasses.asdict(census)}


def _engine(check: EngineCheck) -> dict[str, Any]:
    repairs = [repair._asdict() for repair in check.repairs]
    return {"version": check.version, "error": check.error, "repairs": repairs}


def verification(found: Any) -> dict[str, Any]:
    checks = [
        {key: None if value == math.inf else value for key, value in check._asdict().items()}
        for check in found.checks
    ]
    return {"agree": found.agree, "checks": checks, "notes": found.notes}
