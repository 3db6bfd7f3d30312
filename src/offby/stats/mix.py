"""How much of a change in a mean comes from the mix of slices, and how much from the slices themselves."""

from dataclasses import dataclass

import numpy as np

from offby.metrics.expression import Floats


@dataclass(frozen=True)
class MixSplit:
    """One entry per slice. All the parts together are the change in the overall mean."""

    mix: Floats
    within: Floats
    share_before: Floats
    share_after: Floats
    mean: Floats  # of the slice's two means

    @property
    def change(self) -> float:
        return float(self.mix.sum() + self.within.sum())

    @property
    def pull(self) -> Floats:
        """What each slice's change of share does, given how its mean differs from the others'."""
        typical = np.sum(self.mean * (self.share_before + self.share_after) / 2)
        return (self.share_after - self.share_before) * (self.mean - typical)


def split_change(total_before: Floats, weight_before: Floats, total_after: Floats, weight_after: Floats) -> MixSplit:
    """Kitagawa's split: change in share × mean value, plus mean share × change in value.

    A slice that one side lacks is taken to have the other side's value there, so all of its part is mix.
    """
    before, after = total_before / weight_before, total_after / weight_after
    before, after = np.where(weight_before > 0, before, after), np.where(weight_after > 0, after, before)
    before, after = (np.where(weight_before + weight_after > 0, side, 0) for side in (before, after))
    old, new, mean = weight_before / weight_before.sum(), weight_after / weight_after.sum(), (before + after) / 2
    return MixSplit((new - old) * mean, (old + new) / 2 * (after - before), old, new, mean)
