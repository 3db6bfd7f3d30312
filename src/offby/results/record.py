"""What run.json says about a run."""

import hashlib
import json
import re
from pathlib import PurePosixPath
from typing import Any

import pyarrow.compute as pc

from offby.analysis.answers import Answers
from offby.analysis.measuring import Measurement
from offby.analysis.study import ResolvedSettings
from offby.config import code
from offby.config.settings import Config
from offby.reading.dataset import Dataset
from offby.reading.inputs import Input
from offby.results.history import History
from offby.results.run import FORMAT_VERSION, Run, new_run_id
from offby.results.tables import SCHEMAS, conformed
from offby.storage import redact
from offby.validation.validator import ValidationReport
from offby.version import __version__


def settings(config: Config) -> dict[str, Any]:
    """The settings as they are stored, without any credential."""
    return config.model_dump(mode="json")


def resolved(study: ResolvedSettings) -> dict[str, Any]:
    """The same, with what they left to offby filled in."""
    chosen = {"name": run_name(study.config), "baseline": study.baseline.name, "decide_by": study.deciding.name}
    return settings(study.config) | chosen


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
    prints = [each.describe()["fingerprint"] for each in inputs]
    losses = [each.loss for each in (config.cost, *config.cost.scenarios.values())] if config.cost else []
    own = [
        *losses,
        config.own_schema,
        *(m for m in config.metrics or () if code.is_import_path(m) or not isinstance(m, str)),
    ]
    if None in prints or any(each is not None and not isinstance(each, str) for each in own):
        return None
    deciding = {key: value for key, value in settings(config).items() if key not in ("threads", "dask", "schedule")}
    sources = [hashlib.sha256(code.source_of(each) or b"").hexdigest() for each in own]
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


def assemble(
    given: Config,
    study: ResolvedSettings,
    dataset: Dataset,
    report: ValidationReport,
    measurement: Measurement,
    answers: Answers,
    history: History,
) -> Run:
    run_id, created_at = new_run_id()
    tables = {name: conformed(name, answers.tables.get(name, []), run_id) for name in SCHEMAS}
    name, metrics = run_name(given), tables["metrics"]
    overall = metrics.take(pc.indices_nonzero(pc.equal(pc.list_value_length(metrics["slice_values"]), 0)))
    record = {
        "run_id": run_id,
        "name": name,
        "path": None,
        "created_at": created_at,
        "format_version": FORMAT_VERSION,
        "offby_version": __version__,
        "passed": pc.all(tables["gates"]["passed"]).as_py() is not False,
        "verdict": answers.verdict,
        "rows": rows(dataset, report),
        "intervals": {"level": given.intervals.level} | measurement.dependence(),
        "models": [model.name for model in study.models],
        "metrics": {
            m.name: {"best": m.best.value, "nominal": m.nominal, "unit": m.unit.value} for m in answers.metrics
        },
        "scores": overall.select(["model", "metric", "value", "ci_low", "ci_high"]).to_pylist(),
        "inputs": [each.describe() for each in dataset.inputs],
        "key": run_key(given, dataset.inputs),
        "bin_edges": {column: list(edges) for column, edges in measurement.edges.items()},
        "config": resolved(study),
    }
    return Run(record, tables | {"trend": conformed("trend", history.trend(record), run_id)})
