"""The first screen: what to ship, how sure that is, and which models passed which gates."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from offby.report.glossary import WORDS
from offby.report.grids import Cell, Grid, Row, heads
from offby.report.sections.base import Section
from offby.words import condition, count, listing, metric_heading, metric_title, metric_value, sentence

_MOST_NAMED, _MOST_CHECKS = 6, 60
_MOST_FAILURES = 3  # of one gate


@dataclass(frozen=True)
class GateSummary:
    rule: str
    outcomes: list[Cell]  # each with the models that it holds for as its detail
    failures: list[str]


class Recommendation(Section):
    @property
    def headline(self) -> str:
        verdict, several = self.digest.verdict, len(self.digest.models) > 1
        if "ship" not in verdict:  # 0.1.0 ranked the models, whatever the gates said
            return f"{verdict['best']} {'leads' if several else 'was scored'}" if verdict["best"] else "No model leads"
        if not (ship := verdict["ship"]):
            return "Ship nothing"
        return f"{'Keep' if several and ship == self.digest.baseline else 'Ship'} {ship}"

    @property
    def chosen(self) -> str | None:
        return self.digest.verdict.get("ship", self.digest.verdict["best"])

    @property
    def reason(self) -> str:
        """The verdict's opening, without the headline. A name keeps its spelling."""
        opening = self.digest.verdict["sentences"][0]
        before, _, after = opening.partition(f"{self.headline}: ")
        return before + (sentence(after) if after.startswith(("it ", "no other ", "every model ")) else after)

    @property
    def certainty(self) -> str:
        if not (chosen := self.chosen):
            return ""
        digest, score = self.digest, self.digest.deciding_scores[chosen]
        interval = digest.interval(digest.metric, score)
        within = f"With {digest.level} confidence, its {metric_title(digest.metric)} lies from {interval}."
        lacking = f"Not known: its {metric_title(digest.metric)} has no interval."
        return " ".join(filter(None, [*self._against_rivals(), interval and within])) or lacking

    def _against_rivals(self) -> Iterator[str]:
        verdict, by_standing = self.digest.verdict, dict[str, list[str]]()
        others = [model for model in self.digest.models if model != self.chosen]
        unknown = "not separated" if self.digest.has_intervals else "untested"
        from_ties = {model: unknown if model in verdict["tied_with"] else "worse" for model in others}
        rivals = verdict.get("rivals", from_ties)  # which 0.1.0 did not store
        for model, standing in rivals.items():
            by_standing.setdefault(standing, []).append(model)
        names = {standing: listing(models, _MOST_NAMED) for standing, models in by_standing.items()}
        if set(names) == {"worse"}:
            yield f"Sure: every other model{' that could ship' * (len(rivals) < len(others))} is worse, beyond chance."
            if loss := verdict.get("tested_by"):
                yield f"That rests on {metric_title(loss)}, since {metric_title(self.digest.metric)} has no test."
        elif others and not names:
            yield "It is the only model that could ship."
        if "better" in names:
            yield f"Not the best: {names['better']} did better, though not clearly better than the baseline."
        if "not separated" in names:
            yield f"Not sure that it is the best: the gap to {names['not separated']} may be chance."
        if "untested" in names:
            yield f"Not known: the gap to {names['untested']} could not be tested."
        if "identical" in names:
            yield f"It makes no difference: {names['identical']} scored exactly the same."

    @property
    def terms(self) -> dict[str, str]:
        """The meaning of each metric, and of the other words of the field, that the first screen uses."""
        digest, said = self.digest, " ".join(self.digest.verdict["sentences"])
        named = (name for name in digest.record["metrics"] if _mentions(said, metric_title(name)))
        metrics = dict.fromkeys([digest.metric, *(row["metric"] for row in digest.gates), *named])
        terms = {metric_heading(name): digest.meaning(name) for name in metrics}
        said += " gate" * bool(digest.gates)
        return terms | {sentence(word): meaning for word, meaning in WORDS.items() if _mentions(said, word)}

    @cached_property
    def gates(self) -> list[GateSummary]:
        """Those that some model failed come first."""
        by_gate: dict[int, list[Row]] = {}
        for row in self.digest.gates:
            by_gate.setdefault(row["gate"], []).append(row)
        found = [self._summary(number, checks) for number, checks in sorted(by_gate.items())]
        return sorted(found, key=lambda summary: not summary.failures)

    @property
    def ungated(self) -> str:
        if not self.digest.gates:
            return "None were set."
        is_judged = not self.chosen or any(row["model"] == self.chosen for row in self.digest.gates)
        return "" if is_judged else f"No gate judged {self.chosen}."

    def checks(self) -> Grid:
        found = _worst_first(self.digest.gates)
        words = {True: Cell("Passed", tone="good"), False: Cell("Failed", tone="bad"), None: Cell("Skipped")}
        rows = [[words[row["passed"]], Cell(row["message"])] for row in found[:_MOST_CHECKS]]
        failed = sum(row["passed"] is False for row in found[_MOST_CHECKS:])
        hidden = f"{len(found) - len(rows):,} of {len(found):,} gate checks ({failed or 'none'} of them failed)"
        return Grid(heads("Outcome", "Check"), rows, left_out=hidden if len(found) > len(rows) else "")

    def _summary(self, number: int, checks: list[Row]) -> GateSummary:
        named: dict[str, list[str]] = {"Failed": [], "Passed": [], "Nothing to compare with yet": [], "Not judged": []}
        for model in self.digest.chosen_first:
            own = [row for row in checks if row["model"] == model and row["passed"] is not None]
            if failed := sum(not row["passed"] for row in own):
                named["Failed"].append(f"{model} in {failed:,} of {count(len(own), 'slice')}" if own[1:] else model)
            elif any(row["limit"] is not None for row in own):
                named["Passed"].append(model)
            else:
                named["Nothing to compare with yet" if own else "Not judged"].append(model)
        outcomes = [
            Cell(outcome, listing(models, _MOST_NAMED), tone={"Failed": "bad", "Passed": "good"}.get(outcome, ""))
            for outcome, models in named.items()
            if models
        ]
        failures = [row["message"] for row in _worst_first(checks) if row["passed"] is False]
        rule = self._rule(self.digest.config["gates"][number - 1], checks[0]["metric"])
        return GateSummary(rule, outcomes, failures[:_MOST_FAILURES])

    def _rule(self, gate: Row, metric: str) -> str:
        digest, share = self.digest, gate["max_worse"] or 0
        if gate["against"]:
            other = {"baseline": digest.baseline, "previous": "the last run that passed", "reference": "the reference"}
            margin = f"at most {share * 100:g}% worse" if share > 0 else f"at least {-share * 100:g}% better"
            limit = f"{margin if share else 'no worse'} than {other[gate['against']]}"
        else:
            bounds = ((side, gate[key]) for side, key in (("least", "min"), ("most", "max")) if gate[key] is not None)
            kind = digest.about(metric)["unit"]
            limit = " and ".join(f"at {side} {metric_value(bound, kind, digest.unit, 6)}" for side, bound in bounds)
        clauses = [f"{metric_heading(metric)} {limit}"]
        clauses += [f"for each {listing(cut['column'] for cut in gate['per'])}"] if gate["per"] else []
        clauses += [f"where {listing(map(condition, gate['where'], gate['where'].values()))}"] * bool(gate["where"])
        clauses += [f"at the level {gate.get('level')}"] * bool(gate.get("level"))
        clauses += ["beyond doubt"] * gate["sure"] + ["allowing for chance"] * gate.get("clearly", False)
        return ", ".join(clauses)


def _mentions(text: str, words: str) -> bool:
    return bool(re.search(rf"(?i)(?<!\w){re.escape(words)}s?(?!\w)", text))


def _worst_first(checks: list[Row]) -> list[Row]:
    """Failures, those farthest from their limit first; then passes, the closest first; then what was skipped."""

    def order(row: Row) -> tuple[int, float]:
        value, limit = row["value"], row["limit"]
        gap = float("inf") if value is None or limit is None else abs(value - limit) / (abs(value) + abs(limit) or 1)
        return (False, True, None).index(row["passed"]), gap if row["passed"] else -gap

    return sorted(checks, key=order)
