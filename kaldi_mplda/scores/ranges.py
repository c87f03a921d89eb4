"""Where a system's scores lie, so that a placeholder or another system's scores can be told apart.

Toolkits write a value such as -999 or 1e10 for a trial that failed. It says nothing of the trial,
and in a mean or a variance it outweighs all the true scores.
"""

from dataclasses import astuple, dataclass

import numpy as np

from kaldi_mplda.arrays import Bools, Floats
from kaldi_mplda.errors import InputError, warn

# The next three values are in widths of the range. A width is seven standard deviations or so.
_OUTLYING = 2.0  # No true score lies this far outside, not even that of a recording against itself.
_SHIFTED = 0.5  # Another domain does not move most of the scores this far outside.
_AT_AN_END = 0.1  # A floor or a ceiling may pile scores up within this distance of an end.
_NARROWER = 5  # Another domain does not shrink the spread of a class by this factor.
_FEWEST_FOR_PLACE, _FEWEST_FOR_SPREAD = 5, 30  # Fewer distinct scores say too little of either.


@dataclass(frozen=True)
class ScoreRange:
    """What one system's scores looked like on labelled trials, leaving out any outliers.

    Attributes:
        lowest, highest: the ends of the range.
        neutral: the score halfway between the medians of the targets and the non-targets.
        spread: the distance from the 5th to the 95th percentile, in the narrower of those classes.
    """

    lowest: float
    highest: float
    neutral: float
    spread: float

    def __post_init__(self) -> None:
        if not (self.lowest <= self.neutral <= self.highest and self.spread >= 0):
            raise InputError(f"{astuple(self)} are not the ends, middle and spread of some scores")

    @classmethod
    def of(cls, scores: Floats, is_target: Bools) -> "ScoreRange":
        """The range grows from the quartiles of both classes until only outliers are left out."""
        classes = scores[is_target], scores[~is_target]
        quartiles = np.array([np.quantile(each, [0.25, 0.5, 0.75]) for each in classes], float)
        ends, neutral = (quartiles.min(), quartiles.max()), float(quartiles[:, 1].mean())
        if ends[0] == ends[1]:  # Most scores are equal, so they give no scale to judge others by.
            ends = scores.min(), scores.max()
        found = cls(float(ends[0]), float(ends[1]), neutral, 0)
        while True:
            usual = ~found.outliers(scores)
            lowest = float(scores.min(initial=found.lowest, where=usual))
            highest = float(scores.max(initial=found.highest, where=usual))
            if lowest >= found.lowest and highest <= found.highest:
                spread = min(_spread(scores[usual & each]) for each in (is_target, ~is_target))
                return cls(found.lowest, found.highest, neutral, spread)
            found = cls(min(lowest, found.lowest), max(highest, found.highest), neutral, 0)

    def __str__(self) -> str:
        return f"{self.lowest:.3g} to {self.highest:.3g}"

    def outside(self, scores: Floats, widths: float = 0) -> Bools:
        """Mark the scores that lie more than this many of the range's widths outside it."""
        margin = widths * (self.highest - self.lowest)
        return (scores < self.lowest - margin) | (scores > self.highest + margin)

    def outliers(self, scores: Floats) -> Bools:
        """Mark what is no true score. A system that gave only one value has no outliers."""
        return self.outside(scores, _OUTLYING) & (self.highest > self.lowest)

    def differs_plainly(self, scores: Floats) -> bool:
        """Whether these cannot be the same system's scores, whatever their share of targets."""
        width, distinct = self.highest - self.lowest, len(np.unique(scores))
        if not width or distinct < _FEWEST_FOR_PLACE:
            return False
        if self.outside(scores, _SHIFTED).mean() > 0.5:
            return True
        if distinct < _FEWEST_FOR_SPREAD:
            return False
        spread = _spread(scores[~self.outliers(scores)])
        piled_up = self.outside(scores, -_AT_AN_END).mean() > 0.5
        return spread > _OUTLYING * width or (spread < self.spread / _NARROWER and not piled_up)


def report_outliers(name: str, outliers: Floats, usual: ScoreRange, outcome: str) -> None:
    if len(outliers):
        warn(
            f"{name}: {len(outliers)} scores, such as {outliers[0]:g}, lie far outside the usual "
            f"{usual}. They are taken for failed trials, and {outcome}"
        )


def _spread(scores: Floats) -> float:
    return float(np.ptp(np.quantile(scores, [0.05, 0.95])))
