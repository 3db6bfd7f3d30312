"""What all sections share: one colour per model, and the models that charts have room for."""

from collections.abc import Sequence

from offby.report.charts import COLOURS, Axis, Plot
from offby.report.digest import Digest, Row

MOST_PLOTTED_MODELS, MOST_LISTED_MODELS = 4, 12


class Section:
    def __init__(self, digest: Digest) -> None:
        self.digest = digest
        self.colours = {
            model: COLOURS[position % len(COLOURS)] for position, model in enumerate(digest.record["models"])
        }
        # More lines than this in one chart cannot be told apart.
        plotted = {*digest.models[: MOST_PLOTTED_MODELS - 1], digest.baseline}
        plotted |= set(digest.models[: MOST_PLOTTED_MODELS if len(plotted) < MOST_PLOTTED_MODELS else 0])
        self.plotted = [model for model in digest.models if model in plotted]

    def axis(self, metric: str, zero: bool = False) -> Axis:
        share = self.digest.record["metrics"].get(metric, {}).get("unit") == "share"
        return Axis(self.digest.title(metric), share=share, zero=zero)

    def with_unit(self, title: str) -> str:
        return f"{title} ({self.digest.unit})" if self.digest.unit else title

    def add_intervals(self, plot: Plot, model: str, rows: Sequence[tuple[Row, float]], value: str) -> None:
        plot.spans([(row["ci_low"], row["ci_high"], y) for row, y in rows], self.colours[model])
        plot.dots([(row[value], y) for row, y in rows], self.colours[model])


def few_labels(labels: Sequence[str]) -> dict[float, str]:
    """Ticks at positions from 1, as many as fit."""
    labels = [label[5:16] if len(label) > 16 else label for label in labels]
    ticks = min(len(labels), max(2, 40 // (max(map(len, labels)) + 3)))
    places = (round((tick + 0.15) * (len(labels) - 1) / (ticks - 0.7)) for tick in range(ticks))
    return {place + 1.0: labels[place] for place in places}
