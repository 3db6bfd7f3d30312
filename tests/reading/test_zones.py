"""A `time_format` with a zone keeps each row's own clock."""

import pytest

import offby
from helpers import counts, with_errors


@pytest.mark.parametrize(
    ("pattern", "times"),
    [
        ("%H:%M %z %d-%m-%Y", ["23:30 +0100 15-01-2024", "00:30 -05:00 16-01-2024"]),
        ("%a %b %d %H:%M:%S %z %Y", ["Mon Jan 15 23:30:00 -0500 2024", "Tue Jan 16 00:30:00 +0900 2024"]),
        ("%Y-%m-%d %H:%M %Z", ["2024-01-15 23:30 America/New_York", "2024-01-16 00:30 CET"]),
        ("%d.%m.%Y %Hh%M%z", ["15.01.2024 23h30Z", "16.01.2024 00h30+0530"]),
    ],
)
def test_days_are_cut_on_the_clock_wherever_the_zone_stands(pattern, times):
    frame = with_errors([1, 2, 3], t=[*times, None])
    result = offby.evaluate(frame, time_format=pattern, slices=[{"column": "t", "by": "day"}])
    assert counts(result) == [("2024-01-15", 1), ("2024-01-16", 1), ("(missing)", 1)]


def test_a_week_without_its_day_is_refused():
    with pytest.raises(offby.ConfigError, match="does not name a day"):
        offby.evaluate(with_errors([1, 2], t=["2024-15", "2024-16"]), time="t", time_format="%Y-%W")
