"""What the settings ask of the input's columns."""

from dataclasses import dataclass, field

from offby.config.settings import Rule


@dataclass(frozen=True)
class Requirements:
    actual: str
    predictions: tuple[str, ...]
    required: tuple[str, ...] = ()  # numbers that every scored row must have
    non_negative: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()  # numbers that may be missing
    times: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()
    blocks: tuple[str, ...] = ()  # the time and the cluster, whose gaps are counted
    rules: tuple[Rule, ...] = field(default=(), hash=False)
    drop: bool = False  # whether a row without every prediction is excluded, and not refused

    @property
    def numbers(self) -> list[str]:
        bounded = (rule.column for rule in self.rules if rule.min is not None or rule.max is not None)
        return list(dict.fromkeys([self.actual, *self.predictions, *self.required, *self.optional, *bounded]))

    @property
    def columns(self) -> list[str]:
        return [*self.numbers, *self.times, *self.ids, *self.blocks, *(rule.column for rule in self.rules)]

    @property
    def deciding_columns(self) -> list[str]:
        """A row is scored if it has a value in each of these."""
        return [self.actual, *(self.predictions if self.drop else ())]
