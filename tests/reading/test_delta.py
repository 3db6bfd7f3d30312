import json
import sys
from datetime import date
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

import offby
from helpers import assert_same_tables, counts, sample, value


def rows(day, error, shop="a b/c%"):
    return pa.table(
        {"day": [day] * 2, "shop": [shop] * 2, "actual": [1.0, 2.0], "prediction": [1.0 + error, 2.0 + error]}
    )


def commit(table, *actions):
    """Appends to the log by hand, for what deltalake reads but does not write."""
    log = Path(table, "_delta_log")
    (log / f"{DeltaTable(table).version() + 1:020}.json").write_text("\n".join(map(json.dumps, actions)))


def first_action(table, kind):
    lines = Path(table, "_delta_log", f"{0:020}.json").read_text().splitlines()
    return next(action[kind] for action in map(json.loads, lines) if kind in action)


def test_the_current_version_gives_the_tables_of_its_rows():
    frame, settings = sample(), {"prediction": ["a", "b"], "id": "id", "time": "when", "slices": ["region", "store"]}
    write_deltalake("t", sample(50, seed=1), partition_by=["region", "store"])
    write_deltalake("t", frame, mode="overwrite")
    DeltaTable("t").delete("id < 100")
    DeltaTable("t").create_checkpoint()
    assert_same_tables(offby.evaluate("t", **settings), offby.evaluate(frame[100:], **settings))


def test_partitions_are_filtered_and_keep_their_values():
    for day, error in ((date(2024, 12, 31), 1), (date(2025, 1, 1), 3)):
        write_deltalake("t", rows(day, error), mode="append", partition_by=["day", "shop"])
    write_deltalake("t", rows(date(2025, 1, 1), 5, shop=pa.scalar(None, pa.string())), mode="append")
    result = offby.evaluate("t", partitions={"day": {"last": 1}}, slices=["shop", {"column": "day", "by": "year"}])
    assert (value(result, "mae"), counts(result)) == (4, [("a b/c%", 2), ("(missing)", 2), ("2025", 4)])
    with pytest.raises(offby.InputRefused, match="partitioned by shop and day"):
        offby.evaluate("t", partitions={"date": {"last": 1}})


def test_last_finds_the_newest_month_whatever_the_order_of_the_partition_columns():
    table = {"month": [12, 1], "year": [2024, 2025], "actual": [1.0, 1.0], "prediction": [9.0, 2.0]}
    write_deltalake("t", pa.table(table), partition_by=["month", "year"])
    assert value(offby.evaluate("t", partitions={"month": {"last": 1}}), "mae") == 1


def test_a_column_that_was_added_later_is_missing_in_earlier_rows():
    write_deltalake("t", rows(1, 1))
    write_deltalake("t", rows(2, 1).append_column("kind", [["x", "x"]]), mode="append", schema_mode="merge")
    assert counts(offby.evaluate("t", slices=["kind"])) == [("x", 2), ("(missing)", 2)]


def test_the_version_is_in_the_fingerprint():
    prints = []
    for error in (1, 2):
        write_deltalake("t", rows(1, error), mode="append")
        prints += [offby.evaluate("t").record["inputs"][0]["fingerprint"] for _ in range(2)]
    assert [each[:3] for each in prints] == ["v0-", "v0-", "v1-", "v1-"]
    assert len(set(prints)) == 2


def test_deletion_vectors_are_refused_once_they_mark_a_row():
    write_deltalake("t", rows(1, 1))
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    commit("t", {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7} | features})
    assert offby.evaluate("t").rows["read"] == 2
    added = first_action("t", "add")
    vector = {"storageType": "u", "pathOrInlineDv": "vBn[lx{q8@P<9BNH/isA", "offset": 1, "sizeInBytes": 36}
    removed = {"path": added["path"], "dataChange": True, "deletionTimestamp": 0}
    commit("t", {"remove": removed}, {"add": added | {"deletionVector": vector | {"cardinality": 1}}})
    with pytest.raises(offby.InputRefused, match="deletion vectors mark 1 of its rows"):
        offby.evaluate("t")


def test_column_mapping_is_refused():
    write_deltalake("t", rows(1, 1))
    metadata = first_action("t", "metaData")
    schema = json.loads(metadata["schemaString"])
    for at, field in enumerate(schema["fields"], 1):
        field["metadata"] = {"delta.columnMapping.id": at, "delta.columnMapping.physicalName": field["name"]}
    metadata |= {"schemaString": json.dumps(schema), "configuration": {"delta.columnMapping.mode": "name"}}
    commit("t", {"protocol": {"minReaderVersion": 2, "minWriterVersion": 5}}, {"metaData": metadata})
    with pytest.raises(offby.InputRefused, match="column mapping"):
        offby.evaluate("t")


def test_a_damaged_log_and_a_lost_file_are_refused():
    for table in ("damaged", "vacuumed"):
        write_deltalake(table, rows(1, 1))
    Path("damaged/_delta_log", f"{1:020}.json").write_text('{"add": {"pa')
    next(Path("vacuumed").glob("*.parquet")).unlink()
    for table, words in (("damaged", "Delta log is damaged"), ("vacuumed", "does not exist")):
        with pytest.raises(offby.InputRefused, match=words):
            offby.evaluate(table)


def test_without_the_extra_the_message_names_it(monkeypatch):
    write_deltalake("t", rows(1, 1))
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(offby.ConfigError, match=r"\.\[delta\]"):
        offby.evaluate("t")
