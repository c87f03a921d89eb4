"""Tell a user whether a model beats the cosine on their own speakers.

The speakers are dealt into folds. Each fold is scored by a model, a mean and a cohort that come
from the other speakers alone, and the folds' trials are pooled.
"""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from kaldi_mplda.arrays import Bools, Floats, Ints, group_rows, sample_rows
from kaldi_mplda.errors import DataWarning
from kaldi_mplda.estimator import MixturePlda
from kaldi_mplda.progress import progress
from kaldi_mplda.scores.comparison import Condition, compare_systems
from kaldi_mplda.utterances import Utterances

Learner = Callable[[Utterances, Ints], MixturePlda]

_FOLDS = 4  # Each fold's model then learns from three quarters of the speakers, or more.
_FEWEST_SPEAKERS = 2 * _FOLDS  # A fold needs two speakers to have any impostor.
_TESTED_SPEAKERS = 200  # More speakers would cost time and tell little more.
_TESTED_RECORDINGS = 1200  # With their copies, these make a few million trials at most.
_SYSTEMS = ("this model", "cosine with AS-norm", "cosine")


def assess(utterances: Utterances, speakers: Ints, learn: Learner) -> str:
    """A table of error rates with intervals, and what follows from it. `learn` makes a model."""
    is_original = np.asarray(utterances.keys == utterances.originals)
    usable = np.flatnonzero(np.bincount(speakers[is_original]) > 1)
    if len(usable) < _FEWEST_SPEAKERS:
        return (
            f"There are no error rates: holding speakers out takes {_FEWEST_SPEAKERS} with two or "
            f"more recordings each, and there are {len(usable)}. With so few, the cosine "
            "(builtin:cosine) may well be as good. If you have more, name the folder whose "
            "subfolders are the speakers.\n"
        )
    shuffled, size = np.random.default_rng(0).permutation(usable), -(-len(usable) // _FOLDS)
    tested = shuffled[:_TESTED_SPEAKERS]
    folds = np.array_split(tested, -(-len(tested) // size))
    most = _TESTED_RECORDINGS // len(tested)
    originals = np.flatnonzero(is_original)
    groups = [originals[rows] for _, rows in group_rows(speakers[originals])]
    kept = np.concatenate([rows[sample_rows(len(rows), most)] for rows in groups])
    recordings = np.unique(np.asarray(utterances.originals), return_inverse=True)[1]
    is_kept = np.isin(recordings, recordings[kept])
    trials, scores = [], []
    for fold in progress(folds, "held-out folds", len(folds)):
        is_held = np.isin(speakers, fold)
        rows = np.flatnonzero(is_held & is_kept)
        pairs = _pairs(recordings[rows], is_original[rows])
        with _quietly():
            rest = utterances.take(np.flatnonzero(~is_held))
            scores.append(
                _scores(learn(rest, speakers[~is_held]), rest, utterances.take(rows), pairs)
            )
        trials.append(rows[pairs])
    pairs = np.concatenate(trials)
    numbers = np.where(np.isin(speakers, tested), speakers, tested[0])  # The rest are in no trial.
    with _quietly():
        comparison = compare_systems(
            zip(_SYSTEMS, np.hstack(scores), strict=True),
            np.equal(*speakers[pairs.T]),
            pairs,
            test_groups=np.where(is_original, "your recordings", "their noisy copies"),
            speakers=(numbers, numbers),
        )
    title = f"Equal error rates on {len(tested)} held-out speakers, with 95% intervals.\n"
    return title + "".join(_report(group) for group in comparison.groups[::-1] if group.results)


def _pairs(recordings: Ints, is_original: Bools) -> Ints:
    """Each original meets the copies of other recordings, and each later original."""
    later = recordings[:, None] < recordings
    return np.argwhere(is_original[:, None] & (later | (later.T & ~is_original)))


def _scores(model: MixturePlda, rest: Utterances, held: Utterances, pairs: Ints) -> Floats:
    cosine, mean = MixturePlda.cosine(), rest.vectors.mean(axis=0)
    return np.array(
        [
            model.score_pairs(held, held, pairs),
            cosine.score_pairs(held, held, pairs, mean=mean, cohort=rest),
            cosine.score_pairs(held, held, pairs),
        ]
    )


def _report(condition: Condition) -> str:
    counts = f"{condition.n_targets} targets, {condition.n_nontargets} non-targets"
    lines = ["", f"Tested on {condition.group} ({counts}):"]
    for name, result in zip(_SYSTEMS, condition.results, strict=True):
        interval = result.intervals["eer_percent"]
        rate = f"{result.metrics.eer_percent:5.2f}% ({interval.low:.2f} to {interval.high:.2f})"
        lines.append(f"  {name:20} {rate}")
    # The differences are paired, so they can be clear even where the intervals above overlap.
    gains = [result.differences["eer_percent"] for result in condition.results[1:]]
    if all(gain.low > 0 for gain in gains):
        lines.append("This model is better than the cosine here, with or without AS-norm.")
    elif any(gain.high < 0 for gain in gains):
        lines.append("The cosine is better than this model here.")
    else:
        lines.append("The cosine is as good here, as far as these speakers can show.")
    return "\n".join(lines) + "\n"


@contextmanager
def _quietly() -> Iterator[None]:
    """The folds would only repeat what the final model says of the data."""
    log = logging.getLogger("kaldi_mplda")
    level = log.level
    log.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DataWarning)
            yield
    finally:
        log.setLevel(level)
