import json
import os

import numpy as np
import pytest

import offby
from helpers import cli, process, sample, write, write_config
from offby.validation import ids

IDS = {
    "ascending": lambda n: np.arange(n),
    "shuffled": lambda n: np.random.default_rng(0).permutation(n),
    "text": lambda n: [f"order-number-{at}" for at in range(n)],
}


@pytest.mark.parametrize("kind", IDS)
def test_a_repeated_id_is_found_across_files(kind, small_batches, monkeypatch):
    small_batches()
    monkeypatch.setattr(ids, "SPILL_ROWS", 500)
    frame = sample(3000).assign(id=IDS[kind](3000))
    write("in/a.parquet", frame[:1500], row_group_size=300)
    write("in/b.parquet", frame[1500:], row_group_size=300)
    assert offby.evaluate("in", prediction="a", id="id").rows["scored"] == 3000
    write("in/c.parquet", frame[10:11])
    with pytest.raises(offby.InputRefused, match=rf"a.parquet and .*c.parquet: 2 of 3,001 rows .*\(id {frame.id[10]}"):
        offby.evaluate("in", prediction="a", id="id")


def test_a_file_that_was_copied_is_refused_with_the_full_count():
    for name in "ab":
        write(f"in/{name}.parquet", sample(5000))
    with pytest.raises(offby.InputRefused, match="10,000 of 10,000 rows have an id"):
        offby.evaluate("in", prediction="a", id="id")


def test_an_id_that_is_an_integer_here_and_a_float_there_still_repeats():
    write("in/a.parquet", sample(3))
    write("in/b.parquet", sample(1).astype({"id": float}))
    with pytest.raises(offby.InputRefused, match="another row has too"):
        offby.evaluate("in", prediction="a", id="id")


def test_colliding_hashes_never_refuse_good_input_nor_hide_a_repeat(monkeypatch):
    real = ids.hash_rows
    monkeypatch.setattr(ids, "hash_rows", lambda columns: real(columns) % np.uint64(40))
    monkeypatch.setattr(ids, "_SUSPECTS", 7)
    frame = sample().assign(id=IDS["text"](600))
    assert offby.evaluate(frame, prediction="a", id="id").rows["scored"] == 600
    frame.loc[599, "id"] = frame.id[5]
    with pytest.raises(offby.InputRefused, match=r"order-number-5\b"):
        offby.evaluate(frame, prediction="a", id="id")


def test_one_message_names_every_problem():
    frame = sample()
    frame.loc[3, "a"], frame.loc[4, "b"], frame.loc[5, "weight"], frame.loc[6, "id"] = np.nan, np.inf, -1, 7
    with pytest.raises(offby.InputRefused) as refusal:
        offby.evaluate(frame, prediction=["a", "b"], id="id", weight="weight")
    for words in (
        'no prediction in "a" (id 3)',
        'infinite value in "b" (id 4)',
        "negative value",
        "another row has too",
    ):
        assert words in str(refusal.value)


@pytest.mark.parametrize(
    "setting", [{"PANDERA_VALIDATION_ENABLED": "False"}, {"PANDERA_VALIDATION_DEPTH": "SCHEMA_ONLY"}]
)
def test_the_environment_cannot_switch_validation_off(setting):
    write("p.parquet", {"actual": [1.0], "prediction": [np.inf]})
    assert process("validate", "p.parquet", env=os.environ | setting).code == 3


@pytest.mark.parametrize(
    ("holds", "fails", "words"),
    [
        ({"column": "size", "min": 0}, {"min": 50}, '"size" below 50'),
        ({"column": "a", "max": 1000}, {"max": 50}, '"a" above 50'),
        ({"column": "region", "allowed": ["east", "north", "west"]}, {"allowed": ["east", "north"]}, '"west" at row'),
        ({"column": "actual", "max_missing": 0.1}, {"max_missing": 0.09}, "60 of 600 rows have no value"),
    ],
)
def test_rules(holds, fails, words):
    frame = sample()
    frame.loc[::10, "actual"] = np.nan
    assert offby.evaluate(frame, prediction="a", rules=[holds]).rows["scored"] == 540
    with pytest.raises(offby.InputRefused, match=words):
        offby.evaluate(frame, prediction="a", rules=[holds | fails])


def test_validate_checks_and_writes_nothing():
    write("p.parquet", sample().assign(actual=lambda f: f.actual.where(f.id > 1)))
    outcome = cli("validate", "p.parquet", "--prediction", "a", "--json")
    assert json.loads(outcome.out)["rows"] == {"read": 600, "scored": 598, "excluded": {"no_outcome": 2}}
    assert "The input is valid" in cli("validate", "p.parquet", "--prediction", "a").out
    assert cli("validate", "p.parquet", "-c", write_config(columns={"predictions": "a", "id": "store"})).code == 3
    assert not os.path.exists("results")
