"""What run.json says about a run."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from offby.aggregates.keys import Blocks
from offby.config import code
from offby.config.settings import Config
from offby.decision.stored import Decision
from offby.evaluation.evidence import Evidence
from offby.evaluation.measuring import Design
from offby.evaluation.settings import ResolvedSettings
from offby.metrics.definition import Metric
from offby.monitoring.meaning import code_behind
from offby.monitoring.summing import Tonight
from offby.reading.dataset import Dataset
from offby.reading.inputs import Input
from offby.results.history import History
from offby.results.run import FORMAT_VERSION, Run, new_run_id
from offby.results.tables import SCHEMAS, conformed, over_all_rows
from offby.stats.dependence import Method
from offby.storage import redact
from offby.tables import Content, Row
from offby.validation.checks import Check, Severity
from offby.validation.validator import ValidationReport
from offby.version import __version__
from offby.words import listing

_FIRST_KEYS = ("run_id", "name", "path", "created_at", "format_version", "offby_version")  # then the verdict


@dataclass(frozen=True)
class Provenance:
    """What a run was given, and what it made of that."""

    config: Config  # as given
    inputs: list[Input]
    rows: dict[str, Any]
    design: Design
    replay_of: str | None = None  # an earlier run of the same files and settings, whose outcome no longer stands


def settings(config: Config) -> dict[str, Any]:
    """The settings as they are stored, without any credential."""
    return config.model_dump(mode="json")


def resolved(chosen: ResolvedSettings) -> dict[str, Any]:
    """The same, with what they left to offby filled in."""
    filled_in = {"name": run_name(chosen.config), "baseline": chosen.baseline.name, "decide_by": chosen.deciding.name}
    return settings(chosen.config) | filled_in


def run_name(config: Config, otherwise: str = "frame") -> str:
    """The `name` setting, or else the input's own name."""
    given = next(iter(config.predictions.values()), []) if isinstance(config.predictions, dict) else config.predictions
    if config.name:
        return config.name
    path = PurePosixPath(redact(given[0]) if given else otherwise)
    plain = next((part for part in reversed(path.parts) if not re.search(r"[*?]", part)), "")
    stem = re.sub(r"(?i)(\.(parquet|pq|parq|csv|tsv|txt|xlsx|gz|bz2|zst|snappy))+$", "", plain)
    return re.sub(r"[^\w .=+-]", "_", stem).lstrip("_. =+-")[:100] or "predictions"


def run_key(config: Config, inputs: list[Input]) -> str | None:
    """Equal for two runs only if their files, settings, users' code and offby version are. A frame has none."""
    prints = [given.describe()["fingerprint"] for given in inputs]
    losses = [scenario.loss for scenario in (config.cost, *config.cost.scenarios.values())] if config.cost else []
    own = [
        *losses,
        config.own_schema,
        *(m for m in config.metrics or () if code.is_import_path(m) or not isinstance(m, str)),
    ]
    if None in prints or any(reference is not None and not isinstance(reference, str) for reference in own):
        return None
    deciding = {
        key: value for key, value in settings(config).items() if key not in ("threads", "memory", "dask", "schedule")
    }
    sources = [hashlib.sha256(code.source_of(reference) or b"").hexdigest() for reference in own]
    return hashlib.sha256(json.dumps([__version__, deciding, prints, sources], sort_keys=True).encode()).hexdigest()[
        :32
    ]


def rows(dataset: Dataset, report: ValidationReport) -> dict[str, Any]:
    unpredicted = dataset.matched.unpredicted if dataset.matched else 0
    excluded = dict(sorted(report.excluded.items())) | ({"unmatched_outcome": unpredicted} if unpredicted else {})
    return {
        "read": report.read + unpredicted,
        "scored": report.read - report.excluded.total(),
        "excluded": excluded,
    }


def opening(given: Provenance, evidence: Evidence) -> dict[str, Any]:
    """Give the run its id, and write all of its record that does not hang on the decision."""
    run_id, created_at = new_run_id()
    return {
        "run_id": run_id,
        "name": run_name(given.config),
        "path": None,
        "created_at": created_at,
        "format_version": FORMAT_VERSION,
        "offby_version": __version__,
        "rows": given.rows,
        "intervals": {"level": given.config.intervals.level} | _dependence(given.design),
        "models": [model.name for model in evidence.settings.models],
        "metrics": {metric.name: _about(metric, evidence.settings) for metric in evidence.metrics},
        "inputs": [given_input.describe() for given_input in given.inputs],
        "key": run_key(given.config, given.inputs),
        "replay_of": given.replay_of,
        "bin_edges": {column: list(edges) for column, edges in given.design.bin_edges.items()},
        "config": resolved(evidence.settings),
    }


def replay_checks(given: Provenance) -> list[Row]:
    message = f"This is a replay of run {given.replay_of}, with the gates judged against today's history."
    return [Check("replay", Severity.WARNING, message).as_row()] if given.replay_of else []


def assemble(
    opened: dict[str, Any], contents: Mapping[str, Content], decision: Decision, history: History, sums: Tonight | None
) -> Run:
    """Give the tables their types, and complete the record."""
    run_id = opened["run_id"]
    tables = {name: conformed(name, contents.get(name, []), run_id) for name in SCHEMAS}
    overall = over_all_rows(tables["metrics"])
    decided = {
        "passed": decision.passed,
        "verdict": decision.verdict,
        "scores": overall.select(["model", "metric", "value", "ci_low", "ci_high"]).to_pylist(),
        "tables": list(tables),
    }
    record = {key: value for key, value in opened.items() if key in _FIRST_KEYS} | decided | opened
    tables["trend"] = conformed("trend", history.trend(record), run_id)
    warnings = (Check("skipped_run", Severity.WARNING, message).as_row() for message in history.skipped.values())
    tables["checks"] = conformed("checks", [*contents.get("checks", ()), *warnings], run_id)
    return Run(record, tables, sums.table if sums else None)


def _about(metric: Metric, chosen: ResolvedSettings) -> dict[str, Any]:
    digest = code_behind(chosen, metric)
    about = {"best": metric.best.value, "nominal": metric.nominal, "unit": metric.unit.value}
    about |= {"series": "weighted"} if metric.per_series and chosen.config.columns.weight else {}
    return about | ({"code": digest} if digest else {})


def _dependence(design: Design) -> dict[str, Any]:
    """How the intervals were made, and the window that they speak for."""
    span, kinds = design.window, listing(map(_blocks_in_words, design.blocks))
    return {
        "method": Method.of(design.blocks).value,
        "description": f"allow for dependence {kinds}" if kinds else "treat the rows as independent",
        "window": {"from": span.first, "to": span.last, "by": span.by} if span else None,
    }


def _blocks_in_words(blocks: Blocks) -> str:
    column, by = blocks.key.column, getattr(blocks.key, "by", None)
    if blocks.in_time:
        return f"over time, between {blocks.named:,} {by or 'step'}s of {column}"
    many = f"{blocks.count:,}" if blocks.labels else f"more than {blocks.count:,}"
    return f"within clusters ({many} {by or 'value'}s of {column})"
