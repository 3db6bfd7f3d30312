"""The history by period of the data: each metric with its reference."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from offby.config.settings import Reference
from offby.metrics.expression import Floats
from offby.monitoring.filling import provisional
from offby.monitoring.ledger import Ledger, Period
from offby.monitoring.panel import OVERALL, DataHistory, Panel, Series
from offby.monitoring.tables import not_compared
from offby.monitoring.windows import windows_of
from offby.periods import bounds
from offby.report.charts import Chart, Point, Style
from offby.report.digest import Digest
from offby.report.sections.base import MOST_CHARTS, Section, time_axis
from offby.words import metric_heading

_FEWEST_PERIODS, _MOST_PERIODS = 28, 180
_MOST_SUMS = 1_000_000  # models × slices × periods that are read


@dataclass(frozen=True)
class Shown:
    """Some periods of one ledger, as the columns of a panel."""

    periods: list[Period]  # the reference and the last ones, in the order of time
    reference: list[int]  # none while it is too short
    last: list[int]
    provisional: set[str]

    def labels(self, columns: list[int]) -> list[str]:
        return [self.periods[column].label for column in columns]


def pooled(panel: Panel, columns: list[int]) -> Floats:
    return panel.pooled(np.isin(np.arange(panel.rows.shape[1]), columns))


class Periods(Section):
    def __init__(self, digest: Digest, history: DataHistory) -> None:
        super().__init__(digest)
        self.history, self.outline, self._of_ledger = history, history.newest.outline, cache(self._choose)
        self.by = self.outline["period"]
        self.metrics = sorted(self.outline["metrics"], key=lambda name: name != digest.followed)

    def series(self, metric: str) -> list[Series]:
        """Of the plotted models that have it, over all rows."""
        return [Series(model, metric, OVERALL) for model in self.plotted if metric in self.outline["models"][model]]

    def shown(self, series: Series) -> Shown:
        return self._of_ledger(self.history.ledger(series))

    @property
    def left_out(self) -> Iterator[str]:
        if more := self.metrics[MOST_CHARTS:]:
            yield f"{len(more):,} of {len(self.metrics):,} metrics"
        for series in (series for metric in self.metrics[:1] for series in self.series(metric)):
            shown = self.shown(series)
            first = shown.labels(shown.last)[0]
            if self.history.ledger(series).start < bounds(self.by, first).start:
                yield f"the {self.by}s before {first}"
            yield from not_compared(self.history, series)

    def charts(self) -> Iterator[Chart]:
        return (self._chart(metric) for metric in self.metrics[:MOST_CHARTS] if self.series(metric))

    def _choose(self, ledger: Ledger) -> Shown:
        most = min(max(_MOST_SUMS // len(self.digest.run.tables["bias"]), _FEWEST_PERIODS), _MOST_PERIODS)
        chosen = self.digest.config.get("reference")
        windows = windows_of(ledger, chosen and Reference(**chosen), ledger.stop, 1, with_empty=True)
        reference = windows.reference if windows.has_reference else []
        last = ledger.last(most, -np.inf, ledger.stop)[-2 * most :]  # periods without outcomes come on top
        periods = sorted({period.label: period for period in (*reference, *last)}.values(), key=ledger.start_of)
        columns = {period.label: column for column, period in enumerate(periods)}
        return Shown(
            periods,
            reference=[columns[period.label] for period in reference],
            last=[columns[period.label] for period in last],
            provisional={period.label for period, filling in zip(last, provisional(last), strict=True) if filling},
        )

    def _chart(self, metric: str) -> Chart:
        labels = {label for shown in map(self.shown, self.series(metric)) for label in shown.labels(shown.last)}
        first, last = (end(labels, key=lambda label: bounds(self.by, label).start) for end in (min, max))
        x = time_axis(self.outline["time"], self.by, first, last)
        chart = Chart(metric_heading(metric), x, self.axis(metric), about=self.digest.meaning(metric))
        for series in self.series(metric):
            self._draw(chart, series)
        return chart

    def _draw(self, chart: Chart, series: Series) -> None:
        shown, colour = self.shown(series), self.colours[series.model]
        panel = self.history.panel(series, shown.periods)

        def point(label: str, value: float, place: str) -> Point:
            return Point(bounds(self.by, label).start, value, place, self.value_in_words(series.metric, value))

        labels, values = shown.labels(shown.last), panel.values[0, shown.last].tolist()
        places = [label + ", still filling" * (label in shown.provisional) for label in labels]
        chart.add(series.model, colour, list(map(point, labels, values, places)))
        if reference := shown.labels(shown.reference):
            [usual], place = pooled(panel, shown.reference).tolist(), f"Reference, {reference[0]} to {reference[-1]}"
            chart.add(series.model, colour, [point(labels[end], usual, place) for end in (0, -1)], Style.DASHED)
            in_view, start, stop = (bounds(self.by, label).start for label in (labels[0], reference[0], reference[-1]))
            if max(in_view, start) < stop:
                chart.shaded = max(in_view, start), stop
