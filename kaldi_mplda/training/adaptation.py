"""Move a model to a new domain, with speakers that are found there or given.

The preprocessing stays, about a new centre. A mixture is trained on the new speakers as the old
one was, and the two are blended: as far as two halves of the new speakers agree on the change.
"""

import logging
from dataclasses import replace

import numpy as np

from kaldi_mplda.arrays import Floats, Ints
from kaldi_mplda.inference.clustering import PLACE, find_speakers, neighbourhoods, recordings_of
from kaldi_mplda.inference.discovery import domain_change, mean_vector, moved_centre
from kaldi_mplda.inference.preparation import gate_weights
from kaldi_mplda.inference.scorer import Scorer
from kaldi_mplda.linalg import gram, leading_factors
from kaldi_mplda.model.backend import Backend
from kaldi_mplda.model.mixture import Mixture
from kaldi_mplda.model.preprocessing import Preprocessing
from kaldi_mplda.parallel import parallel_map
from kaldi_mplda.settings import PLAIN, ScoringSettings
from kaldi_mplda.training.calibrating import renew_calibration
from kaldi_mplda.training.corpus import Corpus
from kaldi_mplda.training.fitting import imaginary_vectors
from kaldi_mplda.training.held_out import HeldOut
from kaldi_mplda.training.training_set import TrainingSet
from kaldi_mplda.utterances import Utterances

log = logging.getLogger(__name__)

# The largest share of the new mixture. With neither copies nor labels, clusters gather vectors of
# like noise and so understate it: they are then made larger, and trusted less.
_MOST, _MOST_WITHOUT_COPIES, _PLACE_WITHOUT_COPIES = 0.85, 0.45, 0.15
_FEWEST_SPEAKERS = 8
_HELD_OUT_SPEAKERS = 150
# With this many speakers the new mixture gets half of its share: if the mean has moved, and if not.
_HALFWAY_SPEAKERS = 20, 80


def adapt(
    backend: Backend, utterances: Utterances, speakers: Ints | None, recentre: bool
) -> Backend:
    """`utterances` have been checked. Unless `recentre`, the model's centre is the new one."""
    backend, mean, most = _anonymous(backend, utterances), mean_vector(utterances.vectors), _MOST
    scorer = Scorer(backend, ScoringSettings(missing_snr="prior"))
    change = domain_change(scorer, utterances, mean, speakers) if recentre else 1
    if recentre:
        backend = backend.centred_on(moved_centre(backend, mean, change))
        log.info("Moved the centre %.0f%% of the way to the new mean.", 100 * change)
    if speakers is None:
        scorer, place = Scorer(backend, scorer.settings), PLACE
        numbers, items = recordings_of(utterances)
        if len(items) > 0.9 * len(numbers):
            place, most = _PLACE_WITHOUT_COPIES, _MOST_WITHOUT_COPIES
        utterances = utterances.take(
            np.flatnonzero(np.isin(numbers, neighbourhoods(scorer, items)))
        )
        speakers = find_speakers(scorer, utterances, place=place)
        log.info("Found %d speakers among %d vectors.", speakers.max() + 1, len(utterances))
    corpus = Corpus(utterances, speakers)
    corpus = corpus.take(corpus.sample_rows(4000, 40))
    several = np.flatnonzero(np.bincount(corpus.speakers) > 1)
    if len(several) < _FEWEST_SPEAKERS:
        log.info("Only %d speakers have several vectors, so the mixture stays.", len(several))
        return backend

    sides = np.arange(corpus.speakers.max() + 1) % 2
    sides[several] = np.arange(len(several)) % 2
    halves = [corpus.take(np.flatnonzero(sides[corpus.speakers] == side)) for side in (0, 1)]
    *parts, whole = parallel_map(lambda part: _trained(backend, part), [*halves, corpus])
    shares = (
        _shares(backend.mixture, *parts)
        * most
        * len(several)
        / (len(several) + np.interp(change, [0, 1], _HALFWAY_SPEAKERS[::-1]))
    )
    log.info(
        "Took %.0f%% of the speaker covariance and %.0f%% of the residual from the new domain.",
        *100 * shares,
    )
    adapted = replace(backend, mixture=_blend(backend.mixture, whole, shares))
    if backend.calibration:
        folds = [
            (
                replace(backend, mixture=_blend(backend.mixture, part, shares)),
                HeldOut(other.take(other.sample_rows(_HELD_OUT_SPEAKERS))),
            )
            for part, other in zip(parts, reversed(halves), strict=True)
        ]
        adapted = replace(adapted, calibration=renew_calibration(backend.calibration, folds))
    return adapted


def _anonymous(backend: Backend, utterances: Utterances) -> Backend:
    """The model without the training speakers that a file of format version 1 can hold."""
    y, steps = utterances.vectors[:: 1 + len(utterances) // 1000], []
    for step in backend.preprocessing:
        steps.append(step.anonymous(y))
        y = step(y)
    cohorts = tuple(map(imaginary_vectors, backend.level_cohorts))
    return replace(backend, preprocessing=Preprocessing(tuple(steps)), level_cohorts=cohorts)


def _trained(backend: Backend, corpus: Corpus) -> Mixture:
    """A mixture of the new domain alone, behind the model's own preprocessing and gate."""
    data = TrainingSet(corpus, backend.gate, gate_weights(backend, corpus.utterances))
    for step in backend.preprocessing:
        data = data.then(step) if step.seen_by_em else data
    settings = replace(backend.settings.over(PLAIN), gate="plain", n_iterations=1)
    return data.mixture(settings, False)


def _shares(old: Mixture, one: Mixture, other: Mixture) -> Floats:
    """For the speaker covariance and the residual, the step from the old toward the new that has
    the least squared error. What the two halves' changes have in common is real."""
    axes, shares = old.bases.axes, []
    for covariances in (
        [gram(m.loadings) for m in (old, one, other)],
        [m.residuals for m in (old, one, other)],
    ):
        a, b = (np.swapaxes(axes, 1, 2) @ (new - covariances[0]) @ axes for new in covariances[1:])
        shares.append(4 * (a * b).sum() / max(((a + b) ** 2).sum(), 1e-300))
    return np.clip(shares, 0, 1)


def _blend(old: Mixture, new: Mixture, shares: Floats) -> Mixture:
    """The two sets of factors stay apart, so that z means the same in every component."""
    between, within = shares
    both = np.concatenate([np.sqrt(1 - between) * old.loadings, np.sqrt(between) * new.loadings], 2)
    return Mixture(
        old.means + within * (new.means - old.means),
        leading_factors(both, old.loadings.shape[1]),
        old.residuals + within * (new.residuals - old.residuals),
    )
