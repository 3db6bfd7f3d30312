"""Every setting, with its type, its default and the rules that need no data to check."""

import os
import re
from collections.abc import Callable
from datetime import date, datetime
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, Literal, Self, TypeVar
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    PlainSerializer,
    field_serializer,
    field_validator,
    model_validator,
)

from offby.budget import LEAST_BUDGET
from offby.storage import redact
from offby.words import MISSING, suggestion

MAX_MODELS = 100
MAX_SLICINGS = 200
MAX_LEVELS = 50
MAX_BINS = 1000
MAX_QUANTILES = 199  # of a model; each adds several metrics

T = TypeVar("T")

_NUMBER = re.compile(r"(?i) *[-+]?\.?\d[\d.]*(e[-+]?\d+)? *")


def _as_list(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value  # such as a frame's `columns`
    return list(value) if isinstance(value, list | tuple) else [value]


def _named_by(key: str) -> Callable[[Any], Any]:
    """Let a bare name stand for `{key: name}`."""
    return lambda value: value if isinstance(value, dict | BaseModel) else {key: value}


def _number_or_column(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"-?\d+,\d+", value):
        raise ValueError(f"write {value} with a decimal point")
    return float(value) if isinstance(value, str) and _NUMBER.fullmatch(value) else value


def _not_negative(value: float | str) -> float | str:
    if not isinstance(value, str) and value < 0:
        raise ValueError("must not be negative")
    return value


def _import_path(code: Any) -> str | None:
    if code is None or isinstance(code, str):
        return code
    if hasattr(code, "__qualname__"):
        return f"{code.__module__}:{code.__qualname__}"
    return getattr(code, "name", None) or type(code).__name__


def _level(value: Any) -> Any:
    return {"mean": None, "median": 0.5}.get(value.lower(), value) if isinstance(value, str) else value


def _share(value: Any) -> Any:
    return float(value[:-1]) / 100 if isinstance(value, str) and value.endswith("%") else value


def _text(value: Any) -> str:
    if value is None:
        return ""
    return str(value).lower() if isinstance(value, bool) else str(value)


Several = Annotated[list[T], BeforeValidator(_as_list)]
Text = Annotated[str, BeforeValidator(_text)]
PathOrUrl = Annotated[
    str, BeforeValidator(lambda v: os.fspath(v) if isinstance(v, os.PathLike) else v), PlainSerializer(redact)
]
Amount = Annotated[float | str, BeforeValidator(_number_or_column)]
Rate = Annotated[Amount, AfterValidator(_not_negative)]
Bound = Annotated[float, BeforeValidator(_share)]
Character = Annotated[str, Field(min_length=1, max_length=1)]
Level = Annotated[float, Field(gt=0, lt=1)]
Code = Annotated[Any, PlainSerializer(_import_path)]  # `module:name`, or in Python the object itself
Period = Literal["hour", "day", "week", "month", "quarter", "year", "weekday", "hour_of_day"]


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        populate_by_name=True,
        serialize_by_alias=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        known = [field.alias or name for name, field in cls.model_fields.items()]
        misplaced = dict.fromkeys(Columns.model_fields if "columns" in known else (), "It belongs under `columns`.")
        unknown = [
            f'unknown key "{k}". {misplaced.get(k) or suggestion(str(k), known)}' for k in given if k not in known
        ]
        if unknown:
            raise ValueError(" ".join(unknown))
        nullable = {field.alias or name for name, field in cls.model_fields.items() if field.default is None}
        return {key: value for key, value in given.items() if value is not None or key in nullable}


class SliceSpec(Section):
    """One column as a way to group rows: by its values, by numeric bins or by calendar periods."""

    column: str
    bins: int | tuple[float, ...] | None = None
    by: Period | None = None

    @property
    def bare(self) -> bool:
        return self.bins is None and self.by is None

    @model_validator(mode="after")
    def _sensible(self) -> Self:
        if self.bins is not None and self.by:
            raise ValueError("give `bins` or `by`, not both")
        if isinstance(self.bins, int) and not 2 <= self.bins <= MAX_BINS:
            raise ValueError(f"a number of bins must be from 2 to {MAX_BINS}")
        if isinstance(self.bins, tuple) and not (0 < len(self.bins) <= MAX_BINS):
            raise ValueError(f"give from 1 to {MAX_BINS} bin edges")
        if isinstance(self.bins, tuple) and list(self.bins) != sorted(set(self.bins)):
            raise ValueError("bin edges must ascend")
        return self


AnySliceSpec = Annotated[SliceSpec, BeforeValidator(_named_by("column"))]
Slicing = Annotated[Several[AnySliceSpec], Field(min_length=1, max_length=8)]


def _few_enough_levels(columns: dict[float, str]) -> dict[float, str]:
    if len(columns) > MAX_QUANTILES:
        raise ValueError(f"{len(columns):,} levels are more than {MAX_QUANTILES}, the limit; 99 describe any forecast")
    return columns


class Columns(Section):
    actual: str | None = None
    predictions: Several[str] = Field([], max_length=MAX_MODELS)
    quantiles: dict[str, Annotated[dict[Level, str], Field(min_length=1), AfterValidator(_few_enough_levels)]] = {}
    model: str | None = None
    id: Several[str] = []
    time: str | None = None
    weight: str | None = None
    cluster: AnySliceSpec | None = None
    series: str | None = None
    scale: str | None = None
    rms_scale: str | None = None

    @model_validator(mode="after")
    def _distinct_models(self) -> Self:
        if repeated := [name for name in self.predictions if self.predictions.count(name) > 1]:
            raise ValueError(f'the model "{repeated[0]}" is listed twice')
        if len(self.models) > MAX_MODELS:
            raise ValueError(f"it names {len(self.models)} models, and the limit is {MAX_MODELS}")
        return self

    @property
    def models(self) -> list[str]:
        """One that is among both `predictions` and `quantiles` is a point prediction with a band."""
        return list(dict.fromkeys([*self.predictions, *self.quantiles]))


class Penalty(Section):
    amount: Rate
    beyond: Rate
    side: Literal["under", "over", "both"] = "both"


class Scenario(Section):
    over: Rate = 1.0
    under: Rate = 1.0
    capacity: Amount | None = None
    floor: Amount | None = None
    tolerance: Rate = 0.0
    penalty: Penalty | None = None
    loss: Code = None


class CostSettings(Scenario):
    rationale: str | None = None
    scenarios: dict[str, Scenario] = Field({}, max_length=50)

    @field_serializer("scenarios")
    def _only_their_changes(self, scenarios: dict[str, Scenario]) -> dict[str, Any]:
        return {name: scenario.model_dump(mode="json", exclude_unset=True) for name, scenario in scenarios.items()}

    @field_validator("scenarios")
    @classmethod
    def _not_base(cls, scenarios: dict[str, Scenario]) -> dict[str, Scenario]:
        if "base" in scenarios:
            raise ValueError('the name "base" is taken by the cost itself')
        return scenarios


class Gate(Section):
    metric: str
    model: str | None = None
    min: Bound | None = None
    max: Bound | None = None
    against: Literal["baseline", "previous", "reference"] | None = None
    max_worse: Bound | None = Field(None, gt=-1)
    sure: bool = False
    clearly: bool = False
    per: Slicing | None = None
    where: dict[str, Annotated[Text, BeforeValidator(lambda label: MISSING if label is None else label)]] = {}
    min_rows: int | None = Field(None, ge=0)
    level: str | None = None

    @model_validator(mode="after")
    def _one_bound(self) -> Self:
        if (self.min is None and self.max is None) == (self.against is None):
            raise ValueError("a gate needs either `min` or `max`, or else `against`")
        if self.max_worse is not None and not self.against:
            raise ValueError("`max_worse` needs `against`")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("`min` is above `max`")
        if self.sure and self.clearly:
            raise ValueError("give `sure` or `clearly`, not both")
        if self.sure and self.against == "reference":
            raise ValueError("`against: reference` fails only for a clear change, so it takes no `sure`")
        if self.level and self.against == "reference":
            raise ValueError("the history has no levels, so `against: reference` takes no `level`")
        if self.level and self.against == "previous" and (self.per or self.where):
            raise ValueError("a level's slices are not stored, so `against: previous` there takes no `per` or `where`")
        if self.per and self.where:
            raise ValueError("give `per` or `where`, not both")
        return self


class Rule(Section):
    column: str
    min: float | None = None
    max: float | None = None
    allowed: Several[Text | None] | None = None
    max_missing: Bound | None = Field(None, ge=0, le=1)


class PartitionFilter(Section):
    values: Several[Text | None] | None = None
    start: Text | None = Field(None, alias="from")
    to: Text | None = None
    last: int | None = Field(None, ge=1)
    last_days: int | None = Field(None, ge=1, le=100_000)


class LargeErrors(Section):
    top: int = Field(100, ge=0, le=100_000)
    threshold: float | None = Field(None, ge=0)
    context: Several[str] = []


class Intervals(Section):
    level: float = Field(0.95, ge=0.5, lt=1)
    independent: bool = False


class Reference(Section):
    """The periods of the history that the recent ones are compared with."""

    first: int | None = Field(None, ge=5, le=10_000)
    start: Text | None = Field(None, alias="from")
    to: Text | None = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        ends = [end for end in (self.start, self.to) if end is not None]
        if len(ends) != (2 if self.first is None else 0):
            raise ValueError("give either `first`, or both `from` and `to`")
        if not all(re.fullmatch(r"-?\d+(\.\d+)?", end) for end in ends):
            try:
                first, last = (date.fromisoformat(end) for end in ends)
            except ValueError:
                raise ValueError("write `from` and `to` as dates such as 2025-01-31, or both as steps") from None
            if first > last:
                raise ValueError("`from` is after `to`")
        return self


class Training(Section):
    path: PathOrUrl
    season: int = Field(1, ge=1)
    from_first_sale: bool = False


class Csv(Section):
    delimiter: Annotated[Character | None, BeforeValidator(lambda given: "\t" if given == r"\t" else given)] = None
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8"
    sheet: str | None = None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str) -> str:
        try:
            "".encode(encoding)
        except LookupError as error:
            raise ValueError(str(error)) from None
        return encoding


class Schedule(Section):
    cron: str
    timezone: str = "UTC"

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, zone: str) -> str:
        try:
            ZoneInfo(zone)
        except (KeyError, OSError):
            raise ValueError(f'unknown time zone "{zone}"; use a name such as Europe/Paris') from None
        return zone


class Mlflow(Section):
    experiment: str | None = Field(None, min_length=1)


class Config(Section):
    name: str | None = None
    predictions: dict[str, Several[PathOrUrl]] | Several[PathOrUrl] | None = None
    actuals: Several[PathOrUrl] | None = None
    partitions: dict[str, Annotated[PartitionFilter, BeforeValidator(_named_by("values"))]] = {}
    training: Training | None = None
    csv: Csv = Field(default_factory=Csv)
    time_format: str | None = None
    output: PathOrUrl = "results"
    unit: str | None = None
    labels: dict[str, Text] = {}
    columns: Columns = Field(default_factory=Columns)
    slices: Several[Slicing] = Field([], max_length=MAX_SLICINGS)
    levels: dict[str, Annotated[Several[AnySliceSpec], Field(max_length=8)]] = Field({}, max_length=MAX_LEVELS)
    decide_at: str | None = None
    discover: Several[AnySliceSpec] = Field([], max_length=20)
    min_rows: int | None = Field(None, ge=0)
    metrics: Annotated[Several[Code], Field(min_length=1, max_length=200)] | None = None
    estimates: dict[str, Annotated[Level | None, BeforeValidator(_level)]] = {}
    cost: CostSettings | None = None
    decide_by: str | None = None
    baseline: str | None = None
    intervals: Intervals = Field(default_factory=Intervals)
    missing_predictions: Literal["refuse", "drop"] = "refuse"
    fallback: dict[str, str] = {}
    rules: Several[Rule] = Field([], max_length=1000)
    own_schema: Code = Field(None, alias="schema")
    large_errors: LargeErrors = Field(default_factory=LargeErrors)
    gates: Several[Gate] = Field([], max_length=1000)
    period: Literal["hour", "day", "week", "month"] = "day"
    reference: Reference | None = None
    schedule: Annotated[Schedule, BeforeValidator(_named_by("cron"))] | None = None
    mlflow: Annotated[Mlflow, BeforeValidator(_named_by("experiment"))] | None = None
    report: bool = True
    threads: int | None = Field(None, ge=1, le=1024)
    memory: ByteSize | None = None
    dask: PathOrUrl | None = None

    @field_validator("memory")
    @classmethod
    def _room_for_the_libraries(cls, size: ByteSize | None) -> ByteSize | None:
        if size is not None and size < LEAST_BUDGET:
            raise ValueError("give 1GB or more, with its unit")
        return size

    @field_validator("time_format")
    @classmethod
    def _known_directives(cls, pattern: str | None) -> str | None:
        try:
            datetime.strptime("", pattern or "")
        except (ValueError, re.error) as error:
            if "does not match" not in str(error):
                raise ValueError("give each of strptime's directives, such as %d, at most once") from None
        return pattern

    @field_validator("fallback")
    @classmethod
    def _no_circle(cls, fallback: dict[str, str]) -> dict[str, str]:
        try:
            TopologicalSorter({model: [other] for model, other in fallback.items()}).prepare()
        except CycleError as circle:
            raise ValueError(f"it goes round in a circle: {' to '.join(circle.args[1][::-1])}") from None
        return fallback

    @field_validator("name")
    @classmethod
    def _folder_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"\w[\w .=+-]{0,99}", name):
            raise ValueError("it names a folder: use up to 100 letters, digits, spaces and . _ - = +")
        return name

    @model_validator(mode="after")
    def _known_levels(self) -> Self:
        for name in (self.decide_at, *(gate.level for gate in self.gates)):
            if name is not None and name not in self.levels:
                advice = suggestion(name, list(self.levels)) if self.levels else "Define it under `levels`."
                raise ValueError(f'there is no level "{name}". {advice}')
        return self

    @property
    def slice_specs(self) -> list[SliceSpec]:
        """Every way in which the settings group rows."""
        gated = [gate.per or [SliceSpec(column=name) for name in gate.where] for gate in self.gates if not gate.level]
        cluster = [self.columns.cluster] if self.columns.cluster else []
        return [
            spec
            for slicing in [*self.slices, *gated, *self.levels.values(), self.discover, cluster]
            for spec in slicing
        ]
