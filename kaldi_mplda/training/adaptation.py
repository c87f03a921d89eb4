"""Move a model to a new domain, with speakers that are found there or given.

The preprocessing stays, about a new centre. A mixture is trained on the new speakers as the old
one was, and the two are blended: as far as two halves of the new speakers agree on the change.
"""

import logging
from dataclasses import replace

import numpy as np

from kaldi_mplda.arrays import Floats, Ints
from kaldi_mplda.errors import warn
from kaldi_mplda.linalg import gram, leading_factors
from kaldi_mplda.model.backend import HardDecision, MixtureBackend
from kaldi_mplda.model.mixture import FullMixture
from kaldi_mplda.model.preprocessing import Preprocessing
from kaldi_mplda.parallel import parallel_map
from kaldi_mplda.scoring.options import ScoringOptions
from kaldi_mplda.scoring.scorer import Scorer, kernel_of
from kaldi_mplda.settings import PLAIN
from kaldi_mplda.speakers.clustering import PLACE, find_speakers, neighbourhoods, recordings_of
from kaldi_mplda.speakers.discovery import Domain, moved_centre
from kaldi_mplda.training.calibrating import renew_calibration
from kaldi_mplda.training.corpus import Corpus
from kaldi_mplda.training.fitting import imaginary_vectors
from kaldi_mplda.training.held_out import HeldOut
from kaldi_mplda.training.training_set import TrainingSet
from kaldi_mplda.utterances import Utterances, is_dominated, recordings

log = logging.getLogger(__name__)

# The largest share of the new mixture. With neither copies nor labels, clusters gather vectors of
# like noise and so understate it: they are then made larger, and trusted less.
_MOST, _MOST_WITHOUT_COPIES, _PLACE_WITHOUT_COPIES = 0.85, 0.45, 0.15
_FEWEST_FOR_CENTRE, _FEWEST_SPEAKERS = 5, 8
_HELD_OUT_SPEAKERS = 150
# With this many speakers the new mixture gets half of its share: if the mean has moved, and if not.
_HALFWAY_SPEAKERS = 20, 80


def adapt(
    backend: MixtureBackend, utterances: Utterances, speakers: Ints | None, recentre: bool
) -> MixtureBackend:
    """`utterances` have been checked. Unless `recentre`, the model's centre is the new one."""
    utterances = replace(utterances, counts=None)
    backend, change = _anonymous(backend, utterances), 1.0
    if recentre:
        backend, corpus, change = _recentred(backend, utterances, speakers)
    else:
        corpus = _with_speakers(backend, utterances, speakers)
    if speakers is None:
        log.info("Found %d speakers among %d vectors.", corpus.n_speakers, len(corpus.speakers))
    most = _MOST if speakers is not None or _has_copies(utterances) else _MOST_WITHOUT_COPIES
    halfway = float(np.interp(change, [0, 1], _HALFWAY_SPEAKERS[::-1]))
    return _learnt(backend, corpus.take(corpus.sample_rows(4000, 40)), most, halfway)


def _recentred(
    old: MixtureBackend, utterances: Utterances, speakers: Ints | None
) -> tuple[MixtureBackend, Corpus, float]:
    """The model with its new centre, the speakers as it sees them, and how far the centre moved.

    The centre must not be one person's voice, since people share model files.
    """
    domain = Domain.of(_scorer(old), utterances, speakers)
    # What seems to be one speaker may be strangers who have merged. They part about a new centre.
    for mean in [domain.mean] if domain.even_mean is None else [domain.even_mean, domain.mean]:
        backend = old.centred_on(moved_centre(old, mean, domain.change))
        corpus = _with_speakers(backend, utterances, speakers)
        if is_dominated(corpus.speakers):
            break
    if corpus.n_speakers < _FEWEST_FOR_CENTRE:
        warn(
            f"the vectors seem to be of {corpus.n_speakers} speaker(s), whose mean would give "
            f"their voices away, so the centre stays. If they are of {_FEWEST_FOR_CENTRE} or more, "
            "give their speakers (--spk2utt) or their mean (--mean)"
        )
        return old, corpus, 0
    log.info("Moved the centre %.0f%% of the way to the new mean.", 100 * domain.change)
    return backend, corpus, domain.change


def _scorer(backend: MixtureBackend) -> Scorer:
    return Scorer(backend, ScoringOptions(missing_snr="prior"))


def _has_copies(utterances: Utterances) -> bool:
    numbers = recordings(np.zeros(len(utterances), np.intp), utterances.originals)
    return bool(numbers.max() + 1 <= 0.9 * len(numbers))


def _with_speakers(
    backend: MixtureBackend, utterances: Utterances, speakers: Ints | None
) -> Corpus:
    """The utterances with their given speakers, or a sample with those that are found in it."""
    if speakers is not None:
        return Corpus(utterances, speakers)
    scorer, (numbers, items) = _scorer(backend), recordings_of(utterances)
    sample = utterances.take(np.flatnonzero(np.isin(numbers, neighbourhoods(scorer, items))))
    place = PLACE if _has_copies(utterances) else _PLACE_WITHOUT_COPIES
    return Corpus(sample, find_speakers(scorer, sample, place=place))


def _learnt(backend: MixtureBackend, corpus: Corpus, most: float, halfway: float) -> MixtureBackend:
    """Blend in a mixture of the corpus, by a share up to `most`, and renew the calibration.

    With `halfway` speakers, it gets half of its share.
    """
    several = np.flatnonzero(np.bincount(corpus.speakers) > 1)
    if len(several) < _FEWEST_SPEAKERS:
        log.info("Only %d speakers have several vectors, so the mixture stays.", len(several))
        return backend

    sides = np.arange(corpus.n_speakers) % 2
    sides[several] = np.arange(len(several)) % 2
    halves = [corpus.take(np.flatnonzero(sides[corpus.speakers] == side)) for side in (0, 1)]
    *parts, whole = parallel_map(lambda part: _trained(backend, part), [*halves, corpus])
    shares = _shares(backend.mixture.full, *parts) * most * len(several) / (len(several) + halfway)
    log.info(
        "Took %.0f%% of the speaker covariance and %.0f%% of the residual from the new domain.",
        *100 * shares,
    )

    def blended(new: FullMixture) -> MixtureBackend:
        return replace(backend, mixture=_blend(backend.mixture.full, new, shares))

    if not backend.calibration:
        return blended(whole)
    held = [HeldOut(half.take(half.sample_rows(_HELD_OUT_SPEAKERS))) for half in halves]
    folds = [(blended(parts[0]), held[1]), (blended(parts[1]), held[0])]
    return replace(blended(whole), calibration=renew_calibration(backend.calibration, folds))


def _anonymous(backend: MixtureBackend, utterances: Utterances) -> MixtureBackend:
    """The model without the training speakers that a file of format version 1 can hold."""
    y, steps = utterances.vectors[:: 1 + len(utterances) // 1000], []
    for step in backend.preprocessing:
        steps.append(step.anonymous(y))
        y = step(y)
    if isinstance(backend, HardDecision):
        backend = replace(
            backend, level_cohorts=tuple(map(imaginary_vectors, backend.level_cohorts))
        )
    return replace(backend, preprocessing=Preprocessing(tuple(steps)))


def _trained(backend: MixtureBackend, corpus: Corpus) -> FullMixture:
    """A mixture of the new domain alone, behind the model's own preprocessing and gate."""
    data = TrainingSet(corpus, backend.gate, kernel_of(backend).gate_weights(corpus.utterances))
    for step in backend.preprocessing:
        data = data.then(step) if step.seen_by_em else data
    settings = replace(backend.settings.over(PLAIN), gate="plain", n_iterations=1)
    return data.mixture(settings, False)


def _shares(old: FullMixture, one: FullMixture, other: FullMixture) -> Floats:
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


def _blend(old: FullMixture, new: FullMixture, shares: Floats) -> FullMixture:
    """The two sets of factors stay apart, so that z means the same in every component."""
    between, within = shares
    both = np.concatenate([np.sqrt(1 - between) * old.loadings, np.sqrt(between) * new.loadings], 2)
    return FullMixture(
        old.means + within * (new.means - old.means),
        leading_factors(both, old.loadings.shape[1]),
        old.residuals + within * (new.residuals - old.residuals),
    )
