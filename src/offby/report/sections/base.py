"""What all sections share: one colour per model, and the models that charts have room for."""

from offby import periods
from offby.report.charts import COLOURS, Axis, Scale
from offby.report.digest import Digest
from offby.report.grids import MODELS_ACROSS
from offby.words import BIN

MOST_CHARTS = 24  # of metrics; a model of many quantiles has hundreds
_NO_ZONE = len("2000-01-01 00:00")


class Section:
    def __init__(self, digest: Digest) -> None:
        self.digest, chosen_first = digest, digest.chosen_first
        first = list(dict.fromkeys([chosen_first[0], digest.baseline, *chosen_first]))[:MODELS_ACROSS]
        self.plotted = [model for model in chosen_first if model in first]
        # A model keeps its colour from run to run, unless two in one chart would then share one.
        models = digest.record["models"]
        in_order = models if len(models) <= len(COLOURS) else dict.fromkeys([*self.plotted, *models])
        self.colours = {model: COLOURS[position % len(COLOURS)] for position, model in enumerate(in_order)}

    def axis(self, metric: str, zero: bool = False) -> Axis:
        is_share = self.digest.about(metric)["unit"] == "share"
        return Axis(self.digest.title(metric), Scale.SHARE if is_share else Scale.NUMBER, zero)

    def with_unit(self, title: str) -> str:
        return f"{title} ({self.digest.unit})" if self.digest.unit else title

    def value_in_words(self, metric: str, value: float | None) -> str:
        lean = self.digest.lean(metric, value)
        return self.digest.shown(metric, value) + (f" ({lean})" if lean else "")


def time_axis(column: str, by: str, first: str, last: str) -> Axis:
    """`first` and `last` are periods' labels."""
    if by == periods.STEP:
        return Axis(column, Scale.STEP)
    return Axis(f"{column}, by {by}: {' to '.join(dict.fromkeys([first[:_NO_ZONE], last[:_NO_ZONE]]))}", Scale.TIME)


def time_of(by: str, label: str) -> float:
    """Where a period begins on a time axis. Many steps come in bins, and the first of those lies at its end."""
    if ends := BIN.fullmatch(label):
        return float(ends["low"]) if ends["low"] else float(ends["high"] or 0) - 1
    return periods.bounds(by, label).start
