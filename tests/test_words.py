import pytest

import offby
from helpers import sample
from offby.words import condition, metric_heading


@pytest.mark.parametrize(
    ("label", "words"),
    [
        ("[1.1, inf)", "x is 1.1 or more"),
        ("(-inf, -3)", "x is under -3"),
        ("[500, 1000)", "x is 500 to under 1000"),
        ("(0, 5]", "x = (0, 5]"),
        (None, "x = (missing)"),
    ],
)
def test_a_bin_is_put_into_words_and_other_labels_are_not(label, words):
    assert condition("x", label) == words


def test_a_metric_goes_by_words_unless_it_is_the_users_own():
    names = ["observed_level(0.1)", "coverage(0.995)", "per_series(smape)", "skill(max_error)", "late_mae"]
    assert list(map(metric_heading, names)) == [
        "Share up to the 10% forecast",
        "99.5% band coverage",
        "sMAPE per series",
        "Largest error skill",
        "late_mae",
    ]


def test_the_verdict_names_a_scenario_by_its_settings():
    frame = sample().assign(low=lambda f: f.actual - 1, high=lambda f: f.actual + 2)
    cost = {"under": 5, "scenarios": {"even": {"under": 1, "tolerance": 0.5}}}
    verdict = offby.evaluate(frame, prediction=["low", "high"], cost=cost, metrics=["cost"], unit="kg").verdict
    assert "to low if underpredicting costs 1 per unit and each error is free up to 0.5 kg." in verdict["message"]
