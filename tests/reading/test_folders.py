"""Links and partitions."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import offby
from helpers import counts, write
from offby.config.loading import load_config
from offby.reading.inputs import locate

TWO = {"actual": [1.0, 2.0], "prediction": [2.0, 4.0]}


def test_hive_partitions_are_text_and_the_marker_is_null():
    for store in ("007", "7", "a%2Fb", "__HIVE_DEFAULT_PARTITION__"):
        write(f"in/store={store}/p.parquet", TWO)
    assert counts(offby.evaluate("in", slices=["store"])) == [("007", 2), ("7", 2), ("a/b", 2), ("(missing)", 2)]


@pytest.mark.parametrize(
    ("wanted", "ages"),
    [
        (lambda day: {"last_days": 3}, [2, 0]),
        (lambda day: {"last": 3}, [5, 2, 0]),
        (lambda day: {"from": day(5), "to": day(2)}, [5, 2]),
        (lambda day: [day(5)], [5]),
    ],
    ids=["last_days", "last", "range", "values"],
)
def test_a_partition_filter_opens_only_what_it_keeps(wanted, ages):
    def day(age):
        return str(datetime.now(UTC).date() - timedelta(age))

    for age in (0, 2, 5, 9):
        write(f"in/shop=1/date={day(age)}/p.parquet", TWO)
    Path(f"in/shop=1/date={day(9)}/p.parquet").write_text("damaged")
    result = offby.evaluate("in", partitions={"date": wanted(day)}, slices=["date"])
    assert [label for label, _ in counts(result)] == [day(age) for age in ages]


def test_a_filter_on_no_partition_is_refused():
    write("in/date=2020-01-01/p.parquet", TWO)
    with pytest.raises(offby.InputRefused, match='filters on "day"'):
        offby.evaluate("in", partitions={"day": {"last": 1}})
    with pytest.raises(offby.InputRefused, match="no partition passes"):
        offby.evaluate("in", partitions={"date": {"last_days": 7}})


def kept(folders, **partitions):
    for folder in folders:
        write(f"in/{folder}/p.parquet", TWO | {"folder": [folder] * 2})
    return {label for label, _ in counts(offby.evaluate("in", partitions=partitions, slices=["folder"]))}


MIDNIGHTS = [f"date=2025-03-0{day}%2000%3A00%3A00" for day in (1, 2, 3)]


@pytest.mark.parametrize(
    ("folders", "wanted", "places"),
    [
        (MIDNIGHTS, {"from": "2025-03-01", "to": "2025-03-02"}, [0, 1]),
        (MIDNIGHTS, ["2025-03-02"], [1]),
        (["t=2025-03-01T23:00:00", "t=2025-03-02T00:00:00"], {"to": "2025-03-01"}, [0]),
        (["t=2025-03-01T05:00:00", "t=2025-03-01T06:00:00"], {"to": "2025-03-01 05:00"}, [0]),
        (["d=2025-02-28", "d=2025-03-31", "d=2025-04-01"], {"from": "2025-03", "to": "2025-03"}, [1]),
        (["d=2024-12-31", "d=2025-01-01"], {"to": 2024}, [0]),
        (["d=2025-03-01", "d=2025-03-02"], {"from": "2025-03-02 00:00:00"}, [1]),
        (["d=20250228", "d=20250301"], {"from": "2025-03-01"}, [1]),
        (["d=2025-3-9", "d=2025-3-10"], ["2025-03-09"], [0]),
        (["d=31-01-2025", "d=01-02-2025"], {"last": 1}, [1]),
        (["month=01", "month=02", "month=2", "month=10"], [2], [1, 2]),
        (["month=02", "month=03", "month=10"], {"from": 3, "to": 10}, [1, 2]),
        (["x=-10", "x=-2", "x=0.25", "x=0.5"], {"from": -3, "to": 0.3}, [1, 2]),
        (["x=1.0", "x=2.0"], [1], [0]),
        (["store=7", "store=007"], [7], [0]),
        (["run=v9", "run=v10"], {"last": 1}, [1]),
        (["dt=2025-03-01-23", "dt=2025-03-02-00"], {"last": 1}, [1]),
        (["m=202412", "m=202502"], {"from": "2025-02"}, [1]),
        (["dt=2025030100", "dt=2025030223"], {"from": "2025-03-02"}, [1]),
        (["dt=20250301T000000Z", "dt=20250303T000000Z"], {"from": "2025-03-03"}, [1]),
        (["dt=20241231", "dt=20250101"], {"from": 2025}, [1]),
        (["dt=2025-03-02_12", "dt=2025-03-03_00"], {"to": "2025-03-02"}, [0]),
        (["t=2025-03-01T10:00:00Z", "t=2025-03-01T11:00:00Z"], {"from": "2025-03-01T12:00:00+01:00"}, [1]),
        (["live=True", "live=False"], [True], [0]),
        (["week=2024-W52", "week=2025-W01", "week=2026-W01"], {"from": "2025-W01", "to": 2025}, [1]),
        (["d=2025-03-01", "d=__HIVE_DEFAULT_PARTITION__"], {"last": 1}, [0]),
    ],
)
def test_a_filter_compares_values_and_not_spellings(folders, wanted, places):
    assert kept(folders, **{folders[0].partition("=")[0]: wanted}) == {folders[at] for at in places}


@pytest.mark.parametrize(
    ("folders", "key", "last", "places"),
    [
        (["year=2024/month=12", "year=2025/month=1", "year=2025/month=2"], "month", 1, [2]),
        (["year=2024/month=11", "year=2024/month=12", "year=2025/month=1"], "month", 2, [1, 2]),
        (["jahr=2024/monat=12/tag=31", "jahr=2025/monat=1/tag=31", "jahr=2025/monat=2/tag=1"], "tag", 1, [2]),
        (["yy=24/mm=12", "yy=25/mm=01"], "mm", 1, [1]),
        (["2024/month=12", "2025/month=1"], "month", 1, [1]),
        (["date=2025-03-01/hour=23", "date=2025-03-02/hour=00"], "hour", 1, [1]),
        (["shop=1/year=2024/month=12", "shop=1/year=2025/month=1", "shop=2/year=2025/month=1"], "month", 1, [1, 2]),
        (["shop=2001/d=2025-03-02", "shop=2002/d=2025-03-01", "shop=2002/d=2025-03-02"], "d", 1, [0, 2]),
    ],
)
def test_last_follows_the_calendar_keys_above_it(folders, key, last, places):
    assert kept(folders, **{key: {"last": last}}) == {folders[at] for at in places}


@pytest.mark.parametrize(
    ("folders", "words"),
    [(["d=01-02-2025", "d=02-01-2025"], "time_format"), (["d=2025-03-01", "d=2025-03-02", "d=new"], "d=new in order")],
)
def test_last_refuses_what_it_cannot_put_in_order(folders, words):
    with pytest.raises(offby.InputRefused, match=words):
        kept(folders, d={"last": 1})


def test_a_date_is_never_compared_with_folders_that_are_none():
    with pytest.raises(offby.InputRefused, match="d=day7 is no date"):
        kept(["d=day7"], d={"from": "2025-03-01"})


def test_a_filter_also_judges_the_folder_that_is_named():
    write("in/d=2025-03-01/p.parquet", TWO)
    with pytest.raises(offby.InputRefused, match="no partition passes"):
        offby.evaluate("in/d=2025-03-01", partitions={"d": ["2025-03-02"]})


def test_a_file_that_is_reached_twice_through_links_counts_once():
    for day in (1, 2):
        write(f"in/d={day}/p.parquet", TWO)
    write("elsewhere/d=3/p.parquet", TWO)
    links = {"in/latest": "d=1", "in/d=1/again.parquet": "p.parquet", "in/d=2/up": "..", "in/d=3": "../elsewhere/d=3"}
    for link, target in (links | {"elsewhere/d=3/circle": ".", "other": "in"}).items():
        os.symlink(target, link)
    os.link("in/d=2/p.parquet", "in/d=2/hard.parquet")
    for given in ("in", "in/*/*.parquet", "in/**/*.parquet", ["other", "in"]):
        assert counts(offby.evaluate(given, slices=["d"])) == [("1", 2), ("2", 2), ("3", 2)]
    assert offby.evaluate("in", partitions={"d": {"last": 1}}).rows["read"] == 2


@pytest.mark.parametrize("given", ["in", "in/*.parquet", "in/b.parquet"])
def test_a_dangling_link_is_refused(given):
    write("in/a.parquet", TWO)
    os.symlink("unmounted/b.parquet", "in/b.parquet")
    with pytest.raises(offby.InputRefused, match=r"in/b\.parquet: .*does not exist"):
        offby.evaluate(given)


@pytest.mark.parametrize(
    ("window", "newest", "days_ago"),
    [({"last_days": 2}, 0, [3, 2]), ({"last": 2}, 0, [3, 2]), ({"last": 2}, -1, [0, -1])],
    ids=["last_days", "last", "last, with forecasts ahead"],
)
def test_a_late_run_reads_the_window_of_the_day_that_it_was_due(window, newest, days_ago):
    now = datetime.now(UTC)
    folders = {ago: f"date={now.date() - timedelta(days=ago)}" for ago in range(newest, 6)}
    for folder in folders.values():
        write(f"data/{folder}/p.parquet", {"actual": [1.0], "prediction": [2.0]})
    [found] = locate(load_config(predictions="data", partitions={"date": window}), due=now - timedelta(days=2))
    assert [file.location.parent.name for file in found.files] == [folders[ago] for ago in days_ago]
