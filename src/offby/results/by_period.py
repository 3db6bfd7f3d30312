"""The history's values by period of the data."""

import logging
from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from offby.errors import ConfigError
from offby.monitoring.panel import OVERALL, DataHistory
from offby.monitoring.stored import RunSums
from offby.monitoring.tables import BY_PERIOD, by_period, not_compared
from offby.results.history import History
from offby.words import count, listing, suggestion


def values_by_period(histories: Sequence[History], slicing: str | None, last: int | None) -> pd.DataFrame:
    """`slicing` is a title such as `carrier, origin`. What had to be left out is logged as a warning."""
    with_sums = [history for history in histories if history.sums()]
    if not with_sums:
        raise ConfigError("No run here has sums by period. A run stores them when `columns.time` is set.")
    titles = [about["title"] for history in with_sums for about in history.sums()[0].outline["slicings"].values()]
    if slicing is not None and slicing not in titles:
        choices = suggestion(slicing, known) if (known := [title for title in titles if title != titles[0]]) else ""
        raise ConfigError(f'The history has no slices by "{slicing}". {choices or "Add it to `slices`."}')
    frames = [history.with_sums(partial(_of_one, history, slicing, last)) for history in with_sums]
    return pd.concat(frames, ignore_index=True)


@np.errstate(all="ignore")
def _of_one(history: History, title: str | None, last: int | None, runs: list[RunSums]) -> pd.DataFrame:
    tables = [BY_PERIOD.append(pa.field("order", pa.float64())).empty_table()]
    name = next((record["name"] for record in history.records() if record.get("history")), "")
    if runs:
        data = DataHistory(runs)
        slicings = data.newest.outline["slicings"]
        slicing = OVERALL if title is None else next((key for key in slicings if slicings[key]["title"] == title), "")
        tables += by_period(data, slicing, last)
        reasons = dict.fromkeys(
            why for series in data.series() if series.slicing == slicing for why in not_compared(data, series)
        )
        if without_sums := sum(not record.get("history") for record in history.records()):
            reasons[f"{count(without_sums, 'run')} without sums by period"] = None
        if partial_periods := [
            period.label for period in data.ledger_of_rows().between(-np.inf, np.inf) if not period.is_whole
        ]:
            reasons[f"some rows of {listing(partial_periods, 3)}, where runs overlap in part"] = None
        if reasons:
            logging.getLogger("offby").warning("Not compared, and left out of %s: %s.", name, listing(reasons, 4))
    frame = (
        pa.concat_tables(tables)
        .sort_by([("order", "ascending"), ("period", "ascending")])
        .drop_columns("order")
        .to_pandas()
    )
    frame.insert(0, "name", name)
    return frame
