"""Fit the calibration that a model stores, on the trials of held-out speakers."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from kaldi_mplda.arrays import Bools, Floats, Ints, group_means
from kaldi_mplda.model.backend import MixtureBackend
from kaldi_mplda.model.quality import N_FEATURES, TOP_SHARES, StoredCalibration, features
from kaldi_mplda.parallel import parallel_map
from kaldi_mplda.scores.regression import Fit, PreparedCalibration, regress, thin_trials
from kaldi_mplda.scoring.calibrated import (
    MEANS,
    POOLED,
    SINGLE,
    CalibratedScorer,
    describe,
    enroll_terms,
)
from kaldi_mplda.scoring.scorer import kernel_of, raw_scorer
from kaldi_mplda.training.held_out import HeldOut
from kaldi_mplda.utterances import Speakers

log = logging.getLogger(__name__)

_TRIALS_PER_CLASS = 12_000
# The quality terms are fitted for few false alarms; the overall scale is then set evenly.
_QUALITY_PRIOR, _QUALITY_RIDGE = 0.1, 0.01
_PRIOR_SPEAKERS = 40
_SPEAKERS_FOR_ALL_TERMS = 60  # fewer would take their own quirks for signs of quality
# Where a system runs, a speaker's recordings differ in ways that no training set shows. So this
# share of the target trials is moved, each by a random part of the way, toward an impostor's score.
_WEAKENED = 0.15


@dataclass(frozen=True)
class _Trials:
    """Raw scores, and for each what `describe` says of the enrolment and the test's measures."""

    scores: Floats
    is_target: Bools
    weights: Floats
    enroll: Floats
    counts: Floats
    test: Floats


def fit_stored_calibration(folds: list[tuple[MixtureBackend, HeldOut]]) -> StoredCalibration:
    """Each fold is a model, and speakers whom it has not seen."""
    n_speakers = sum(held.corpus.n_speakers for _, held in folds)
    singles, pooled, means = zip(
        *parallel_map(lambda fold: list(_score(*fold)), folds), strict=True
    )
    trials = _sampled(singles)
    used = np.ones(N_FEATURES, bool)
    if n_speakers < _SPEAKERS_FOR_ALL_TERMS and (quality := folds[0][0].quality):
        used[1:] = False
        used[1] = "snr" in quality.columns
    upper = np.nonzero(np.triu(np.outer(used, used)))
    e, t = features(trials.enroll), features(trials.test)
    terms = (e[:, upper[0]] * t[:, upper[1]] + e[:, upper[1]] * t[:, upper[0]]) / 2
    fit = _regress(
        _matched(trials, terms, n_speakers), terms, n_speakers, _QUALITY_PRIOR, _QUALITY_RIDGE
    )
    matrices = np.zeros((2, N_FEATURES, N_FEATURES))
    matrices[:, upper[0], upper[1]] = fit.log_slope / 2, fit.offset / 2
    matrices += matrices.transpose(0, 2, 1)
    several = np.zeros((2, 6))
    stored = StoredCalibration(
        np.array([fit.pivot]), np.array([fit.floor]), matrices[0], matrices[1], several, np.empty(0)
    )
    stored = _rescaled(stored, trials, n_speakers, 1)
    for way, parts in ((POOLED, pooled), (MEANS, means)):
        several[way] = _correction(stored, _sampled(parts), n_speakers)
    tops = parallel_map(lambda fold: _impostor_tops(stored, *fold), folds)
    return replace(stored, impostors=np.mean(tops, axis=0))


def renew_calibration(
    old: StoredCalibration, folds: list[tuple[MixtureBackend, HeldOut]]
) -> StoredCalibration:
    """Fit the overall slope and offset again, and trust them by the number of speakers."""
    if not (folds := [fold for fold in folds if fold[1].usable]):
        return old
    n_speakers = sum(held.corpus.n_speakers for _, held in folds)
    trials = _sampled(tuple(parallel_map(lambda fold: next(_score(*fold)), folds)))
    renewed = _rescaled(old, trials, n_speakers, n_speakers / (n_speakers + _PRIOR_SPEAKERS))
    factor = np.exp(renewed.log_slope[0, 0] - old.log_slope[0, 0])
    shift = renewed.offset[0, 0] - factor * old.offset[0, 0]
    log.info("Renewed the calibration: slope times %.2f, offset %+.2f.", factor, shift)
    # Found speakers lack the targets that fail, so they cannot show the floor.
    return replace(renewed, floor=old.floor, impostors=factor * old.impostors + shift)


def _rescaled(
    old: StoredCalibration, trials: _Trials, n_speakers: int, trust: float
) -> StoredCalibration:
    """Fit the overall slope, offset and floor, and go this share of the way to the first two."""
    fit = _regress(_calibrated(old, trials), np.ones((len(trials.scores), 1)), n_speakers)
    log_slope, offset = old.log_slope.copy(), old.offset * np.exp(trust * fit.log_slope[0])
    log_slope[0, 0] += trust * fit.log_slope[0]
    offset[0, 0] += trust * (fit.offset[0] - np.exp(fit.log_slope[0]) * fit.pivot)
    return replace(old, log_slope=log_slope, offset=offset, floor=np.array([fit.floor]))


def _calibrated(stored: StoredCalibration, trials: _Trials) -> _Trials:
    """The trials with x in place of their scores, as if each enrolment were one utterance."""
    single = enroll_terms(stored, trials.enroll, np.full(len(trials.counts), SINGLE), trials.counts)
    prepared = PreparedCalibration(float(stored.pivot[0]), None, *single, features(trials.test))
    return replace(
        trials, scores=prepared.apply_pairs(trials.scores, np.indices((len(trials.scores), 2))[0])
    )


def _impostor_tops(stored: StoredCalibration, backend: MixtureBackend, held: HeldOut) -> Floats:
    """`impostors`, with the held-out speakers as one another's cohort."""
    some = held.corpus.take(held.corpus.sample_rows(n_each=6))
    utterances, whose, tops = some.utterances, some.speakers, []
    raw = raw_scorer(kernel_of(backend), Speakers.of(utterances.take(slice(None, None, 3))))
    scores = CalibratedScorer(raw, backend, stored).matrix(utterances)
    scores[whose[::3, None] == whose] = -np.inf
    for matrix in (scores, group_means(scores.T, whose).T):
        ranked = -np.sort(-matrix)[:, : np.isfinite(matrix).sum(axis=1).min()]
        tops.append(
            [ranked[:, : int(np.ceil(share * ranked.shape[1]))].mean() for share in TOP_SHARES]
        )
    return np.array(tops)


def _correction(stored: StoredCalibration, trials: _Trials, n_speakers: int) -> Floats:
    """A row of `several`."""
    centre = np.append(0, trials.counts[:, 1:].mean(axis=0))
    terms = trials.counts - centre
    fit = _regress(_calibrated(stored, trials), terms, n_speakers)
    # The pivot's term, exp(a · c) × pivot, is all but linear in c.
    offset = (
        fit.offset
        - np.linalg.lstsq(terms, np.exp(terms @ fit.log_slope) * fit.pivot, rcond=None)[0]
    )
    shift = np.eye(3) - np.outer(centre, [1, 0, 0])
    return np.concatenate([fit.log_slope @ shift, offset @ shift])


def _matched(trials: _Trials, terms: Floats, n_speakers: int) -> _Trials:
    """Weigh the non-targets so that their qualities pair up as the targets' do.

    One speaker's training utterances are often alike in length and noise. Left in, that would be
    learnt as a sign of identity, which it is not where the system runs.
    """
    blank = np.zeros(len(terms))
    odds = regress(
        blank, trials.is_target, trials.weights, (terms[:, :1], terms), n_speakers
    ).offset
    return _balanced(trials, np.where(trials.is_target, 1, np.exp(np.clip(terms @ odds, -2, 2))))


def _balanced(trials: _Trials, factors: Floats) -> _Trials:
    weights = trials.weights * factors
    return replace(
        trials, weights=weights / np.bincount(trials.is_target, weights)[1 * trials.is_target]
    )


def _regress(
    trials: _Trials, terms: Floats, n_speakers: int, p_target: float = 0.5, ridge: float = 1e-3
) -> Fit:
    return regress(
        trials.scores,
        trials.is_target,
        trials.weights,
        (terms, terms),
        n_speakers,
        p_target,
        ridge,
    )


def _score(backend: MixtureBackend, held: HeldOut) -> Iterator[_Trials]:
    """The trials of single utterances, of pooled speakers and of means."""
    test, recordings = held.corpus.utterances, held.corpus.recordings
    measures, (rows, sizes) = backend.measure(test), _enrolments(held)
    pooled = Speakers(test.take(rows), sizes)
    owners = held.corpus.speakers[rows[pooled.starts]]
    unused = np.ones((len(sizes), recordings.max() + 1), bool)
    unused[pooled.owners, recordings[rows]] = False
    allowed = unused[:, recordings] & (
        held.clusters[owners, None] == held.clusters[held.corpus.speakers]
    )
    for speakers, whose, mask in (
        (Speakers.of(test), held.corpus.speakers, held.trials),
        (pooled, owners, allowed),
        (Speakers.of(pooled.means()), owners, allowed),
    ):
        e, t = np.nonzero(mask)
        enroll, _, counts = describe(backend, speakers)
        prepare = kernel_of(backend)
        scores = (
            held.scores(backend)
            if mask is held.trials
            else raw_scorer(prepare, speakers).matrix(test)[e, t]
        )
        is_target = whose[e] == held.corpus.speakers[t]
        cells = 2 * whose[e] + is_target  # so that no speaker weighs much more than another
        weights = np.bincount(cells)[cells] ** -0.5
        yield _Trials(scores, is_target, weights, enroll[e], counts[e], measures[t])


def _enrolments(held: HeldOut) -> tuple[Ints, Ints]:
    """The rows and sizes of two enrolments a speaker, which each leave a recording to test.

    One has whole recordings with their copies, and the other one utterance of each recording.
    """
    corpus, groups = held.corpus, []
    for speaker in range(corpus.n_speakers):
        rows = np.flatnonzero(corpus.speakers == speaker)
        _, firsts, numbers = np.unique(
            corpus.recordings[rows], return_index=True, return_inverse=True
        )
        spare = max(len(firsts) - 1, 1)
        groups.append(rows[numbers <= speaker % min(spare, 8)])
        groups.append(rows[firsts[-min(spare, 2 + speaker % 7) :]])
    return np.concatenate(groups), np.array([len(rows) for rows in groups])


def _sampled(parts: tuple[_Trials, ...]) -> _Trials:
    """Join the folds' trials, weaken some targets, and keep as many as the regression needs."""
    whole = _Trials(
        *(np.concatenate(c) for c in zip(*(vars(p).values() for p in parts), strict=True))
    )
    rng, scores, targets = np.random.default_rng(0), whole.scores, np.flatnonzero(whole.is_target)
    impostors = rng.choice(scores[~whole.is_target], len(targets))
    parts_of_the_way = np.maximum(1 - rng.random(len(targets)) / _WEAKENED, 0)
    scores[targets] += parts_of_the_way * (impostors - scores[targets])
    kept, weights = thin_trials(scores, whole.is_target, _TRIALS_PER_CLASS)
    return _balanced(_Trials(*(column[kept] for column in vars(whole).values())), weights)
