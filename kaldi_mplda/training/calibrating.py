"""Fit the calibration that a model stores, on the trials of held-out speakers.

It is a rising function of the raw score, so it cannot change how single trials rank. What noise and
shortness do to a score is left to the mixture's gate.
"""

import logging
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from kaldi_mplda.arrays import Bools, Floats, Ints, group_means, group_rows
from kaldi_mplda.model.backend import MixtureBackend
from kaldi_mplda.model.quality import TOP_SHARES, StoredCalibration
from kaldi_mplda.parallel import parallel_map
from kaldi_mplda.scores.regression import Fit, regress, thin_trials
from kaldi_mplda.scoring.calibrated import enrolment_sizes
from kaldi_mplda.scoring.scorer import kernel_of, raw_scorer
from kaldi_mplda.training.corpus import Corpus
from kaldi_mplda.training.held_out import HeldOut
from kaldi_mplda.utterances import Speakers

log = logging.getLogger(__name__)

Tested = list[tuple[MixtureBackend, HeldOut]]
"""Models, each with speakers whom it has not seen."""

_TRIALS_PER_CLASS = 6000
_LARGEST_ENROLMENT = 8  # Held-out speakers are enrolled with up to this many recordings.
# The fit is best at this prior, since thresholds are mostly set for few false alarms.
_TARGET_PRIOR = 0.05
# Where a system runs, about this share of targets fails in ways that no training set shows.
_FAILING_TARGETS = 0.03
# A few speakers seldom include the hardest impostors, so ratios fall by this over their number.
_CAUTION = 5.0


@dataclass(frozen=True)
class _Trials:
    """Raw scores, with each one's enrolled speaker and the c of its enrolment."""

    scores: Floats
    is_target: Bools
    speakers: Ints
    counts: Floats


def fit_stored_calibration(tested: Tested) -> StoredCalibration:
    fit = _fit_singles(tested)

    def calibrated(scores: Floats) -> Floats:
        return np.exp(fit.log_slope[0]) * (scores - fit.pivot) + fit.offset[0]

    def correction(folds: tuple[list[_Trials], ...]) -> Floats:
        parts = chain.from_iterable(folds)
        return _size_correction([replace(p, scores=calibrated(p.scores)) for p in parts], tested)

    enrolled = zip(*parallel_map(lambda fold: _enrolled(*fold), tested), strict=True)
    return StoredCalibration(
        pivot=np.array([fit.pivot]),
        floor=np.array([np.logaddexp(fit.floor, np.log(_FAILING_TARGETS))]),
        log_slope=fit.log_slope[None],
        offset=fit.offset[None],
        several=np.array(parallel_map(correction, enrolled)),
        impostors=calibrated(_impostor_tops(tested)),
    )


def _fit_singles(tested: Tested) -> Fit:
    return _regress(parallel_map(lambda fold: _singles(*fold), tested), tested)


def _impostor_tops(tested: Tested) -> Floats:
    """`StoredCalibration.impostors` in raw scores, with the speakers as one another's cohort."""
    return np.mean(parallel_map(lambda fold: _fold_tops(*fold), tested), axis=0)


def _fold_tops(backend: MixtureBackend, held: HeldOut) -> Floats:
    utterances, speakers, tops = held.corpus.utterances, held.corpus.speakers, []
    probes = slice(None, None, 1 + len(speakers) // 256)
    scores = raw_scorer(kernel_of(backend), Speakers.of(utterances.take(probes))).matrix(utterances)
    scores[speakers[probes, None] == speakers] = -np.inf
    for matrix in (scores, group_means(scores.T, speakers).T):
        ranked = -np.sort(-matrix)[:, : np.isfinite(matrix).sum(axis=1).min()]
        counts = np.ceil(TOP_SHARES * ranked.shape[1]).astype(int)
        tops.append(ranked.mean(axis=0, dtype=float).cumsum()[counts - 1] / counts)
    return np.array(tops)


def _size_correction(parts: list[_Trials], tested: Tested) -> Floats:
    """A row of `StoredCalibration.several`, from scores that are calibrated as single trials."""
    counts = np.vstack([part.counts for part in parts])
    centre = np.append(0, counts[:, 1:].mean(axis=0))
    fit = _regress([replace(p, counts=p.counts - centre) for p in parts], tested)
    # The pivot's term, exp(a · c) × pivot, is all but linear in c.
    terms = np.unique(counts[:: 1 + len(counts) // 2000] - centre, axis=0)
    pivots = np.linalg.lstsq(terms, np.exp(terms @ fit.log_slope) * fit.pivot, rcond=None)[0]
    shift = np.eye(3) - np.outer(centre, [1, 0, 0])
    return np.concatenate([fit.log_slope @ shift, (fit.offset - pivots) @ shift])


def _regress(parts: list[_Trials], tested: Tested) -> Fit:
    """Fit the folds' trials, with a slope and an offset that are linear in their c."""
    scores, is_target, counts = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("scores", "is_target", "counts")
    )
    # A speaker with many trials weighs more than others, but not in proportion.
    cells = [2 * part.speakers + part.is_target for part in parts]
    weights = np.concatenate([np.bincount(own)[own] ** -0.5 for own in cells])
    kept, shares = thin_trials(scores, is_target, _TRIALS_PER_CLASS)
    weights, is_target, terms = shares * weights[kept], is_target[kept], counts[kept]
    weights /= np.bincount(is_target, weights)[1 * is_target]
    n_speakers = sum(held.corpus.n_speakers for _, held in tested)
    fit = regress(scores[kept], is_target, weights, (terms, terms), n_speakers, _TARGET_PRIOR)
    fit.offset[0] -= _CAUTION / n_speakers
    return fit


def _singles(backend: MixtureBackend, held: HeldOut) -> _Trials:
    ones, speakers = np.ones((len(held.is_target), 1)), held.corpus.speakers[held.enrolled]
    return _Trials(held.scores(backend), held.is_target, speakers, ones)


def _enrolled(backend: MixtureBackend, held: HeldOut) -> tuple[list[_Trials], ...]:
    """The trials of pooled speakers, and those of their means."""
    kernel, trials = kernel_of(backend), (list[_Trials](), list[_Trials]())
    for cluster in held.clusters:
        corpus = held.corpus.take(cluster)
        rows, sizes = _enrolments(corpus)
        pooled = Speakers(corpus.utterances.take(rows), sizes)
        owners = corpus.speakers[rows[pooled.starts]]
        unused = np.ones((len(sizes), corpus.recordings.max() + 1), bool)
        unused[pooled.owners, corpus.recordings[rows]] = False
        e, t = np.nonzero(unused[:, corpus.recordings])
        for own, speakers in zip(trials, (pooled, Speakers.of(pooled.means())), strict=True):
            scores = raw_scorer(kernel, speakers).matrix(corpus.utterances)[e, t].astype(float)
            counts = np.broadcast_to(enrolment_sizes(speakers)[1], (len(sizes), 3))
            own.append(_Trials(scores, owners[e] == corpus.speakers[t], owners[e], counts[e]))
    return trials


def _enrolments(corpus: Corpus) -> tuple[Ints, Ints]:
    """The rows and sizes of two enrolments a speaker, which each leave a recording to test.

    One has whole recordings with their copies, and the other one utterance of each recording.
    """
    groups = []
    for speaker, rows in group_rows(corpus.speakers):
        _, firsts, numbers = np.unique(
            corpus.recordings[rows], return_index=True, return_inverse=True
        )
        spare = min(max(len(firsts) - 1, 1), _LARGEST_ENROLMENT)
        groups.append(rows[numbers <= speaker % spare])
        groups.append(rows[firsts[-min(spare, 2 + speaker % _LARGEST_ENROLMENT) :]])
    return np.concatenate(groups), np.array([len(rows) for rows in groups])


def renew_calibration(old: StoredCalibration, tested: Tested, trust: float) -> StoredCalibration:
    """Fit the slope and the offset again in a new domain, and go this share of the way to them."""
    slope = np.exp(old.log_slope[0, 0])
    line, impostors = np.array([slope, old.offset[0, 0] - slope * old.pivot[0]]), old.impostors
    if tested := [fold for fold in tested if fold[1].usable]:
        fit = _fit_singles(tested)
        new = np.exp(fit.log_slope[0]) * np.array([1, -fit.pivot]) + [0, fit.offset[0]]
        line = line + trust * (new - line)
        impostors = impostors + trust * (np.polyval(new, _impostor_tops(tested)) - impostors)
    log.info("The calibration is now %.2f times the raw score %+.2f.", *line)
    # Speakers who were found by their scores lack the targets that fail, so the floor stays.
    parts = np.zeros(1), old.floor, np.log(line[:1, None]), line[1:, None]
    return StoredCalibration(*parts, old.several, impostors)
