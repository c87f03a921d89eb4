"""Move a model to a new domain. The old model is the prior, and the new vectors are the evidence.

1. The centre moves by the share of its shift that the choice of speakers cannot explain. That
   share, the change, also scales every later step, so a model stays as it is in its own domain.
2. The whitening and the covariances move toward the new ones, which are shrunk as the model's own
   were, and the further the more speakers and recordings there are (`domain_update`).
3. The calibration is fitted on each half of the new speakers, with a model of the other half.

Labels are evidence of who is who. Without them, the estimates are averaged over `pseudo_labels`.
"""

import logging
from dataclasses import replace

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, group_sums
from kaldi_mplda.errors import warn
from kaldi_mplda.model.backend import MixtureBackend
from kaldi_mplda.model.preprocessing import Preprocessing
from kaldi_mplda.model.steps import Centring, Power
from kaldi_mplda.parallel import parallel_map
from kaldi_mplda.training import pseudo_labels
from kaldi_mplda.training.calibrating import renew_calibration
from kaldi_mplda.training.corpus import Corpus
from kaldi_mplda.training.domain_update import posterior
from kaldi_mplda.training.held_out import HeldOut
from kaldi_mplda.utterances import Utterances

log = logging.getLogger(__name__)

_FEWEST_PEOPLE = 5  # The mean of fewer would give their voices away.
_DOMINANT_SHARE = 0.75  # Beside a voice with this share, the rest may be its own odd recordings.
# A crowd has at least this share of the training data's spread, and this many recordings a voice.
_CROWD_SPREAD, _CROWD_RECORDINGS = 0.85, 3
_LABELLED_VECTORS = 40_000  # A larger labelled set is sampled.


def adapt(
    backend: MixtureBackend, utterances: Utterances, speakers: Ints | None, recentre: bool
) -> MixtureBackend:
    """`utterances` have been checked. Unless `recentre`, the model's centre is the new one."""
    utterances = replace(utterances, counts=None)
    if speakers is None:
        rows = pseudo_labels.uniform_sample(utterances)
        people = _people(backend, utterances.take(rows))
    else:
        whole = Corpus(utterances, speakers)
        n_speakers = min(whole.n_speakers, pseudo_labels.MOST_RECORDINGS)
        people = whole.take(whole.sample_rows(n_speakers, _LABELLED_VECTORS // n_speakers))
    if _is_too_few(people, labelled=speakers is not None):
        warn(
            f"the vectors seem to be of fewer than {_FEWEST_PEOPLE} speakers, and a model of them "
            "would give their voices away, so it stays as it is. If they are of more, give their "
            "speakers (--spk2utt)"
        )
        return backend
    people = replace(people, balanced=True)
    change = 1.0
    if recentre:
        change = _change(backend, people)
        backend = _recentred(backend, people, change)
        log.info("Moved the centre %.0f%% of the way to the new mean.", 100 * change)
    if not change:
        return backend

    guesses, certainty = [people.speakers], 1.0
    if speakers is None:
        if len(rows) < len(utterances):
            rows = pseudo_labels.neighbourhood_sample(backend, utterances, rows)
            people = Corpus(sample := utterances.take(rows), pseudo_labels.voices(backend, sample))
        guesses, certainty = pseudo_labels.partitions(backend, people.utterances)
        factors = _limit_voices(backend, people)
        people = Corpus(people.utterances, guesses[len(guesses) // 2], factors=factors)
        counts = [guesses[cut].max() + 1 for cut in (0, -1)]
        log.info("Averaging over %d to %d speakers among %d vectors.", *counts, len(rows))
    adapted = posterior(backend, people, guesses, change, certainty)
    if not backend.calibration:
        return adapted

    def tested(side: int) -> tuple[MixtureBackend, HeldOut]:
        held, rest = (np.flatnonzero(halves == own) for own in (side, 1 - side))
        known: list[Ints] = [np.unique(guess[rest], return_inverse=True)[1] for guess in guesses]
        model = posterior(backend, people.take(rest), known, change, certainty)
        return model, HeldOut(people.take(held))

    halves = _halves(people.speakers)
    folds = parallel_map(tested, range(2) if certainty and halves.any() else ())
    return replace(
        adapted, calibration=renew_calibration(backend.calibration, folds, change * certainty)
    )


def _people(backend: MixtureBackend, utterances: Utterances) -> Corpus:
    """The utterances, each with its voice.

    About the old centre, strangers of a new domain merge, and about their own mean one person falls
    apart. So the voices are found again, about a centre that moves further the more there are.
    """

    def again(people: Corpus, share: float) -> Corpus:
        moved = _recentred(backend, replace(people, balanced=True), share)
        return Corpus(utterances, pseudo_labels.voices(moved, utterances))

    people = Corpus(utterances, pseudo_labels.voices(backend, utterances))
    if not _is_dominated(people):
        people = again(people, 1 - 1 / _head_count(people))
    if not _is_too_few(people):
        return people
    # A crowd that is far away still looks like one voice. Unlike one person, it spreads as widely
    # as the training data, and most of its recordings have others like them.
    spread = backend.preprocessing.whiten(utterances.vectors).var(axis=0).sum()
    usual = backend.ranges[1].prod()  # This is 0 if an imported model does not know it.
    if 0 < _CROWD_SPREAD * usual < spread:
        crowd = again(again(people, 1), 1)
        if _typical_size(crowd) >= _CROWD_RECORDINGS:
            return crowd
    return people


def _limit_voices(backend: MixtureBackend, voices: Corpus) -> Floats:
    """What to scale each utterance by, so that no voice outweighs that of a typical recording.

    The largest voice may be one agent, or a crowd that sounds alike. It counts toward what is
    typical only if, about its own mean, it falls into groups nearly as large as the other voices.
    """
    counts = voices.recording_counts
    sizes, largest = counts[voices.speakers], voices.speakers == counts.argmax()
    own = voices.take(np.flatnonzero(largest))
    centred = _recentred(backend, own, 1)
    parts = Corpus(own.utterances, pseudo_labels.voices(centred, own.utterances))
    others = _typical_other_size(voices)
    is_crowd = _typical_size(parts) > max(others / 2, _CROWD_RECORDINGS)
    return np.minimum((_typical_size(voices) if is_crowd or not others else others) / sizes, 1)


def _typical_size(people: Corpus) -> float:
    """How many recordings the voice of the median utterance has."""
    return float(np.median(people.recording_counts[people.speakers]))


def _typical_other_size(people: Corpus) -> float:
    """`_typical_size` without the largest voice, or 0 if there is no other."""
    counts = people.recording_counts
    others = counts[people.speakers[people.speakers != counts.argmax()]]
    return float(np.median(others)) if len(others) else 0


def _head_count(people: Corpus) -> float:
    """The number of equal voices whose mean would be as certain.

    The largest voice counts as a typical other one, and a few odd recordings add almost nothing.
    """
    sizes = np.minimum(people.recording_counts, _typical_other_size(people) or 1)
    return float(sizes.sum() ** 2 / (sizes @ sizes))


def _is_dominated(people: Corpus) -> bool:
    return bool(people.recording_counts.max() > _DOMINANT_SHARE * people.recording_counts.sum())


def _is_too_few(people: Corpus, labelled: bool = False) -> bool:
    return (_is_dominated(people) and not labelled) or _head_count(people) < _FEWEST_PEOPLE


def _change(backend: MixtureBackend, people: Corpus) -> float:
    """The James-Stein share of the mean's shift that is no accident of who was drawn.

    The shift is measured where the model's own vectors have unit variance in every direction.
    """
    mixture, prior = backend.mixture.shared, backend.gate.weights
    weights = np.bincount(people.speakers, people.weights)
    y = backend.preprocessing.quick(people.utterances.vectors) @ mixture.basis
    means = group_sums(y * people.weights[:, None], people.speakers) / weights[:, None]
    offsets = (means - prior @ mixture.means) / np.sqrt(prior @ mixture.totals)
    shares = weights / weights.sum()
    shift = shares @ offsets
    error = shares**2 @ ((offsets - shift) ** 2).sum(axis=1) / (1 - shares @ shares)
    return float(max(1 - error / (shift @ shift + 1e-300), 0))


def _recentred(backend: MixtureBackend, people: Corpus, share: float) -> MixtureBackend:
    """The model with its centre moved this share of the way to the people's mean."""
    x, weights = np.asarray(people.utterances.vectors), people.weights / people.weights.sum()
    centring, second, *rest = backend.preprocessing
    shift = share * (weights @ x - backend.preprocessing.centre)
    centred = backend.centred_on(backend.preprocessing.centre + shift)
    if not isinstance(second, Power):
        return centred
    # A power acts on the raw values, so the mean to remove is that of its result.
    offset = second.offset + share * (weights @ second(centring(x)))
    steps = (
        Centring(centred.preprocessing.centre),
        Power(second.power, second.origin + shift, offset),
    )
    return replace(centred, preprocessing=Preprocessing((*steps, *rest)))


def _halves(speakers: Ints) -> Ints:
    """Deal the speakers to two sides in turn, from the largest, and give each utterance's side."""
    firsts = np.unique(speakers, return_index=True)[1]
    return np.argsort(np.lexsort((firsts, -np.bincount(speakers))))[speakers] % 2
