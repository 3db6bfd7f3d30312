"""The parts of run.json that later runs and the report rely on, so that an edited record is refused by name."""

from datetime import datetime
from functools import cache
from typing import Any, Literal, NotRequired

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from offby import periods

Unit = Literal["second", "minute", "hour", "day", "week", "month", "year", "step"]


class _Verdict(TypedDict):
    metric: str
    best: str | None
    tied_with: list[str]
    sentences: list[str]


class _Rows(TypedDict):
    read: int
    scored: int
    excluded: dict[str, int]


_Window = TypedDict("_Window", {"from": str, "to": str, "by": Unit})


class _Intervals(TypedDict):
    level: float
    description: str
    window: _Window | None


class _Metric(TypedDict):
    best: Literal["lowest", "highest", "zero"]
    nominal: float
    unit: str


class _Score(TypedDict):
    model: str
    metric: str
    value: float | None
    ci_low: float | None
    ci_high: float | None


class _Columns(TypedDict):
    actual: str
    weight: str | None
    scale: str | None
    rms_scale: str | None
    series: str | None
    quantiles: dict[str, dict[str, str]]


class _Config(TypedDict):
    columns: _Columns
    cost: dict[str, Any] | None
    training: dict[str, Any] | None
    baseline: str
    labels: dict[str, str]
    gates: list[Any]
    slices: list[list[dict[str, Any]]]


class _Extent(TypedDict):
    first: float
    last: float
    rows: int
    scored: int
    sketch: list[int]


class _Slicing(TypedDict):
    title: str
    columns: list[str]


_History = TypedDict(
    "_History",
    {
        "time": str,
        "zone": str,
        "ids": list[str],
        "period": Unit,
        "from": str,
        "to": str,
        "frontier": float | None,
        "extent": _Extent,
        "models": dict[str, list[str]],
        "metrics": dict[str, str],
        "slicings": dict[str, _Slicing],
    },
)


class _Previous(TypedDict):
    metric: str
    level: str | None
    run_id: str | None


class _Grounds(TypedDict):
    previous: list[_Previous]
    periods: str | None


class _Record(TypedDict):
    run_id: str
    name: str
    created_at: str
    passed: bool
    verdict: _Verdict
    rows: _Rows
    intervals: _Intervals
    models: list[str]
    metrics: dict[str, _Metric]
    scores: list[_Score]
    key: str | None
    bin_edges: dict[str, list[float]]
    config: _Config
    tables: NotRequired[list[str]]
    judged_against: NotRequired[_Grounds]
    history: NotRequired[_History | None]


def fault_in(record: Any) -> str | None:
    """The first thing that is wrong with it, if any is."""
    try:
        _adapter().validate_python(record, strict=True)
        datetime.fromisoformat(record["created_at"])
        if window := record["intervals"]["window"]:
            periods.bounds(window["by"], window["to"])
        if outline := record.get("history"):
            for end in ("from", "to"):
                periods.bounds(outline["period"], outline[end])
            if not {metric for metrics in outline["models"].values() for metric in metrics} <= set(outline["metrics"]):
                return "history.metrics: one is missing"
    except ValidationError as error:
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg'].lower()}"
    except ValueError:
        return "a date cannot be read"
    return None


@cache
def _adapter() -> TypeAdapter[_Record]:
    return TypeAdapter(_Record)
