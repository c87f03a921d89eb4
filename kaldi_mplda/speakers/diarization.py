"""Find who spoke when in one recording, from the similarity of its windows and from their times.

Two windows that share audio are alike whoever speaks, so no such pair is ever compared. The level
of similarity within a speaker differs with the extractor, the room and the window's length, so it
is measured in each recording, between a speaker's neighbouring windows.

From too many speakers, two steps alternate. The Viterbi algorithm gives each window to a speaker,
at a cost for each change, and a speaker who is left with none dies out. Then speakers merge unless
they stand apart. Unlike a likelihood ratio, that test does not grow stricter with the amount of
speech: the halves of a long monologue differ significantly, but they do not differ by much.
"""

from dataclasses import dataclass

import numpy as np

from kaldi_mplda.arrays import Floats, Ints
from kaldi_mplda.errors import InputError
from kaldi_mplda.limits import MAX_RECORDING_SPEAKERS
from kaldi_mplda.linalg import symmetric
from kaldi_mplda.speakers.counts import SpeakerCount
from kaldi_mplda.speakers.tree import Tree
from kaldi_mplda.speakers.windows import BLOCK_WINDOWS, Windows

# These three were chosen with the recordings of docs/diarization.md in view.
# Two speakers are distinct if gap² / spread exceeds this; `Gaps` defines both. The gap alone would
# split a voice that varies, and the gap in units of its spread would split a steady one.
SEPARATION = 0.38
# A change of speaker, or one more speaker, must gain this much weighted similarity. Otherwise each
# odd window would start a turn.
CHANGE_COST = 0.05
# A speaker's level counts as at least this share of the recording's. Otherwise a mixture of two
# people, whose windows are not much alike, would seem no farther from a third than from itself.
LOWEST_LEVEL = 0.85

# A given number of speakers says that some are there who might not be found otherwise.
_SEPARATION_WITH_COUNT = SEPARATION / 2
# These are the priors on the similarity within a speaker and on its standard deviation. Each counts
# as one observation, so they matter only when there is little speech.
USUAL_LEVEL, USUAL_SPREAD = 0.5, 0.1
# The cost of one more speaker grows once the larger speaker's log weight exceeds this, which is
# about seven windows' length of speech. Less speech has no room for an odd stretch.
_LOG_SIZE_OF_GROWTH = 2
_MOST_PASSES = 5  # This bounds the time if reassigning and merging never settle.


def diarize(windows: Windows, count: SpeakerCount) -> Ints:
    """Number the speakers of the windows."""
    if not count.exact:
        speakers = _settled(windows, _candidates(windows, None), None)
        if count.nearest(found := int(speakers.max()) + 1) == found:
            return speakers
    number = count.exact or count.nearest(found)
    return _settled(windows, _candidates(windows, number), number)


def _candidates(windows: Windows, count: int | None) -> Ints:
    """Speakers to start from. A long recording's are those of its halves, merged."""
    if len(windows) > BLOCK_WINDOWS:
        middle = len(windows) // 2
        first, second = (_candidates(half, count) for half in (windows[:middle], windows[middle:]))
        speakers = np.concatenate([first, second + first.max() + 1])
        if speakers.max() >= MAX_RECORDING_SPEAKERS:
            raise InputError(
                f"it seems to have more speakers than the limit, {MAX_RECORDING_SPEAKERS}; "
                "is it one recording?"
            )
        return _merged(windows, speakers, _level(windows, speakers), count)
    products = windows.points @ windows.points.T
    tree = Tree.of(products)
    # Each window's best match overstates the level, so the first cuts err toward more speakers.
    products[windows.overlaps.nonzero()] = -1
    level = float(np.median(products.max(axis=1)))
    for _ in range(3):
        speakers = tree.labels(min(tree.above(level - USUAL_SPREAD), len(windows) - (count or 1)))
        level = _level(windows, speakers)
    return _settled(windows, speakers, count)


def _settled(windows: Windows, speakers: Ints, count: int | None) -> Ints:
    """Reassign the windows and merge the speakers, until that changes nothing."""
    for _ in range(_MOST_PASSES):
        before, level = speakers, _level(windows, speakers)
        reassigned = _reassigned(windows, speakers, level)
        if reassigned.max() + 1 >= (count or 1):
            speakers = reassigned
        speakers = _merged(windows, speakers, level, count)
        if np.array_equal(speakers, before):
            break
    return speakers


def _level(windows: Windows, speakers: Ints) -> float:
    """The similarity of one speaker's neighbouring windows in this recording."""
    return float(np.median(np.append(windows.neighbour_similarities(speakers), USUAL_LEVEL)))


def _reassigned(windows: Windows, speakers: Ints, level: float) -> Ints:
    """Give each window to the speaker whom it is most like, at a cost for each change.

    A window is no evidence for itself. A speaker with no other speech is as like it as a speaker
    who only just stands apart.
    """
    border = level - np.sqrt(SEPARATION * USUAL_SPREAD)
    paths = [
        best_path(
            (totals - sizes * border) / (sizes + 1) * windows.weights[rows, None], CHANGE_COST
        )
        for rows, totals, sizes in windows.similarities(speakers)
    ]
    return _renumbered(np.concatenate(paths))


def best_path(gains: Floats, cost: float) -> Ints:
    """The state at each step that makes the most of `gains` (n, K), if each change has a `cost`."""
    totals, best = np.empty_like(gains), np.empty(len(gains), np.intp)
    last = np.zeros(gains.shape[1])
    for step, gain in enumerate(gains):
        last = np.add(last, gain, out=totals[step])
        best[step] = leader = last.argmax()
        last = np.maximum(last, last[leader] - cost)
    stays = totals >= totals.max(axis=1, keepdims=True) - cost
    for step in range(len(gains) - 2, -1, -1):
        if stays[step, best[step + 1]]:
            best[step] = best[step + 1]
    return best


@dataclass(frozen=True, eq=False)
class Gaps:
    """How each pair of speakers differs.

    Attributes:
        gaps: (K, K) how much less alike their windows are than each one's own.
        spreads: (K, K) the standard deviation of how much more a window is like its own speaker
            than the other. It is large if the two are the ends of one voice's range.
        sizes: (K,) each speaker's total weight.
    """

    gaps: Floats
    spreads: Floats
    sizes: Floats

    @classmethod
    def of(cls, windows: Windows, speakers: Ints, level: float) -> "Gaps":
        members = windows.members(speakers)
        sizes = members.sum(axis=0)[:, None]
        products, pairs, first, second = np.zeros((4, len(sizes), len(sizes)))
        for rows, totals, others in windows.similarities(speakers):
            present, owners = np.unique(speakers[rows], return_inverse=True)
            own = windows[rows].members(owners).T
            means = _mean(totals, others, level)
            preferences = np.take_along_axis(means, speakers[rows, None], axis=1) - means
            products[present] += own @ totals
            pairs[present] += own @ others
            first[present] += own @ preferences
            second[present] += own @ preferences**2
        own_levels = (products.diagonal() + level) / (pairs.diagonal() + 1)
        levels = np.maximum(own_levels, LOWEST_LEVEL * level)
        variances = (second - first**2 / sizes + USUAL_SPREAD**2) / np.maximum(sizes, 1)
        gaps = levels[:, None] - _mean(products, pairs, level)
        return cls(symmetric(gaps), (variances * variances.T) ** 0.25, sizes[:, 0])

    def gains(self, separation: float) -> Floats:
        """What each pair gains by staying apart.

        It grows with the speech of the one who says less. So if there have to be fewer speakers, a
        stray voice loses its label before two parties share one.
        """
        weights = 1 / (1 / self.sizes[:, None] + 1 / self.sizes)
        return weights * (self.gaps - np.sqrt(separation * self.spreads))

    def costs(self) -> Floats:
        """What each pair has to gain to stay apart.

        The more someone says, the longer and the stranger the oddest stretch of it is. Each of the
        two grows about as the logarithm.
        """
        log_sizes = np.log(np.maximum.outer(self.sizes, self.sizes))
        return CHANGE_COST * np.maximum(log_sizes / _LOG_SIZE_OF_GROWTH, 1) ** 2


def _mean(totals: Floats, weights: Floats, level: float) -> Floats:
    """Where there is nothing to compare, because all of the audio is shared, this is `level`."""
    return (totals + 1e-6 * level) / (weights + 1e-6)


def _merged(windows: Windows, speakers: Ints, level: float, count: int | None) -> Ints:
    """Merge speakers until all stand apart, or until there are `count`.

    Each round merges pairs who are each other's first choice.
    """
    while (n_spare := speakers.max() + 1 - (count or 1)) > 0:
        gaps = Gaps.of(windows, speakers, level)
        if count:
            costs = gaps.gains(_SEPARATION_WITH_COUNT)
        else:
            costs = gaps.gains(SEPARATION) - gaps.costs()
        np.fill_diagonal(costs, np.inf)
        own, choices, least = np.arange(len(costs)), costs.argmin(axis=1), costs.min(axis=1)
        leaving = np.flatnonzero((choices[choices] == own) & (choices < own))
        # Toward a count, only half of the way is gone at once, since later merges may be cheaper.
        limit = np.sort(least)[n_spare // 2] if count else 0
        if not len(leaving := leaving[least[leaving] <= limit][:n_spare]):
            break
        own[leaving] = choices[leaving]
        speakers = _renumbered(own)[speakers]
    return speakers


def _renumbered(speakers: Ints) -> Ints:
    return np.unique(speakers, return_inverse=True)[1]
