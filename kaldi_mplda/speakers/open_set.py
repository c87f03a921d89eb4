"""Choose a gallery's threshold from strangers' calls, so that a false-alarm rate holds on new ones.

The threshold lies just above the k + 1-th highest of the calls' best scores, where k is the most
false alarms that a binomial bound allows. That assumes nothing about the scores, but it needs
independent calls, and a caller who resembles an enrolled speaker raises alarm after alarm. So the
counts are divided by a design effect, as in a survey of clusters. With x_c alarms among the m_c
calls of caller c, the variance of the rate p goes as Σ (x_c - p m_c)², which is below
Σ x_c² + p² Σ m_c². Over the binomial variance, that is the mean size of a caller's group among the
alarms, plus p times that among all calls.
"""

import math
from dataclasses import replace

import numpy as np

from kaldi_mplda.arrays import Ints, sample_rows
from kaldi_mplda.errors import InputError
from kaldi_mplda.scores.intervals import is_within_rate
from kaldi_mplda.speakers.gallery import SpeakerIndex
from kaldi_mplda.utterances import Speakers, Utterances

# The alarms alone are too few to show their groups, so these are measured among this many times
# as many of the highest calls. Groups are larger there, which makes up for any that are missed.
_NEAR_ALARMS = 5
# Two calls count as one caller's above the score that this share of different speakers reach.
_FALSE_LINK_RATE = 0.003
# Links count only beyond this many standard deviations above the number that chance would give.
_CHANCE_DEVIATIONS = 2
_SAMPLE = 2000  # At most so many calls and enrolled utterances are compared with each other.


def stranger_threshold(
    index: SpeakerIndex, calls: Utterances, callers: Ints | None, rate: float, confidence: float
) -> float:
    """`calls` have been checked, and `callers` numbers their speakers if those are known."""
    for name, value in (("false-alarm rate", rate), ("confidence", confidence)):
        if not 0 < value < 1:
            raise InputError(f"the {name} must lie between 0 and 1, not {value!r}")
    if not (enrolled := index.sample(_SAMPLE)):
        raise InputError("the gallery is empty, so no stranger can match anybody")
    best = np.array([match.score for (match,) in index.identify(calls, 1, None)])
    ranked = np.argsort(-best)

    def group_size(rows: Ints) -> float:
        if callers is not None:
            return float(np.bincount(callers[rows])[callers[rows]].mean())
        some = calls.take(rows[sample_rows(len(rows), _SAMPLE)])
        return 1 + _same_caller_share(index, some, enrolled) * (len(rows) - 1)

    near_alarms = ranked[: math.ceil(_NEAR_ALARMS * max(rate * len(calls), 1))]
    design_effect = group_size(near_alarms) + rate * (group_size(ranked) - 1)
    counts = np.arange(len(calls))
    allowed = counts[is_within_rate(counts, len(calls), rate, confidence, design_effect)]
    if not len(allowed):
        needed = math.ceil(design_effect * math.log1p(-confidence) / math.log1p(-rate))
        repeats = (
            f". Some callers recur, so {design_effect:.2g} calls count as one; "
            "add calls of other people, or keep fewer of each frequent caller"
        )
        raise InputError(
            f"{calls.files.get('vectors', 'strangers')}: {len(calls)} calls are too few to promise "
            f"a false-alarm rate of {rate:g}; {needed} are needed{repeats * (design_effect > 1)}"
        )
    return float(np.nextafter(np.float32(best[ranked[allowed[-1]]]), np.float32(np.inf)))


def _same_caller_share(index: SpeakerIndex, calls: Utterances, enrolled: Utterances) -> float:
    """The share of the pairs of these calls that are one caller's.

    No stranger is enrolled, so the calls' scores against enrolled utterances show how different
    speakers score, with any model and in any domain. Links that chance explains are not counted.
    """
    calls = replace(calls, counts=None)
    scorer = index.scorer.enrol(Speakers.of(calls))
    different = scorer.matrix(replace(enrolled, counts=None))
    level = np.quantile(different, 1 - _FALSE_LINK_RATE, method="higher")
    n_pairs = len(calls) * (len(calls) - 1) / 2
    by_chance = n_pairs * (np.count_nonzero(different > level) + 1) / (different.size + 1)
    links = np.count_nonzero(np.triu(scorer.matrix(calls) > level, 1))
    excess = links - by_chance - _CHANCE_DEVIATIONS * math.sqrt(by_chance)
    return float(max(0, excess) / max(n_pairs, 1))
