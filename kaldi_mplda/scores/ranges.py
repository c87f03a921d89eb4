"""Where a system's scores lie, so that a placeholder or another system's scores can be told apart.

Toolkits write a value such as -999 or 1e10 for a trial that failed. It says nothing of the trial,
and in a mean or a variance it outweighs all the true scores.
"""

from dataclasses import astuple, dataclass

import numpy as np

from kaldi_mplda.arrays import Bools, Floats
from kaldi_mplda.errors import InputError, warn

# The next four values are multiples of the range's width, which is about seven standard deviations.
_OUTLYING = 2.0  # No true score lies this far outside, not even that of a recording against itself.
_SHIFTED = 0.5  # Another domain does not move most of the scores this far outside.
_GAP = 0.2  # True scores do not leave a gap of this size before a value that repeats.
_AT_AN_END = 0.1  # A floor or a ceiling may pile scores up within this distance of an end.
_NARROWER = 5  # Another domain does not shrink the spread of a class by this factor.
# It takes this many distinct scores to judge their location, and this many to judge their spread.
_FEWEST_FOR_LOCATION, _FEWEST_FOR_SPREAD = 5, 30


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
        """The range of the true scores among these. Whatever lies outside it is a placeholder."""
        values, counts = np.unique(scores, return_counts=True)
        values = values.astype(float)
        classes = scores[is_target], scores[~is_target]
        quartiles = np.array([np.quantile(each, [0.25, 0.5, 0.75]) for each in classes], float)
        low, high = core = quartiles.min(), quartiles.max()
        if low == high:  # Most scores are equal, so they give no scale to judge the others by.
            low, high = values[0], values[-1]
        # The range grows from the quartiles for as long as there are scores within its reach.
        while True:
            reach = _OUTLYING * (high - low)
            first, end = (
                values.searchsorted(low - reach),
                values.searchsorted(high + reach, "right"),
            )
            if values[first] >= low and values[end - 1] <= high:
                break
            low, high = min(low, values[first]), max(high, values[end - 1])
        # A nearer placeholder, such as -1 among cosines, shows by repeating exactly beyond a gap.
        if end - first >= _FEWEST_FOR_SPREAD:
            gap = _GAP * (high - low)
            if counts[first] > 1 and values[first + 1] - low > gap:
                low = min(values[first + 1], core[0])
            if counts[end - 1] > 1 and high - values[end - 2] > gap:
                high = max(values[end - 2], core[1])
        spread = min(_spread(each[(low <= each) & (each <= high)]) for each in classes)
        return cls(float(low), float(high), float(quartiles[:, 1].mean()), spread)

    def __str__(self) -> str:
        return f"{self.lowest:.3g} to {self.highest:.3g}"

    def outside(self, scores: Floats, widths: float = 0) -> Bools:
        """Mark the scores that lie more than this many of the range's widths outside it."""
        margin = widths * (self.highest - self.lowest)
        return (scores < self.lowest - margin) | (scores > self.highest + margin)

    def outliers(self, scores: Floats) -> Bools:
        """Mark what is no true score in a new list. A range of no width gives no outliers."""
        return self.outside(scores, _OUTLYING) & (self.highest > self.lowest)

    def differs_plainly(self, scores: Floats) -> bool:
        """Whether these cannot be the same system's scores, whatever their share of targets."""
        width, distinct = self.highest - self.lowest, len(np.unique(scores))
        if not width or distinct < _FEWEST_FOR_LOCATION:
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
