"""Fit a back end to a training set, with settings that leave nothing open."""

import numpy as np

from kaldi_mplda.arrays import Bools, Floats, sample_rows
from kaldi_mplda.errors import warn
from kaldi_mplda.linalg import gram, square_root
from kaldi_mplda.model.backend import HardDecision, MixtureBackend
from kaldi_mplda.model.gate import Gate
from kaldi_mplda.model.mixture import FullMixture
from kaldi_mplda.model.preprocessing import STEPS, Preprocessing
from kaldi_mplda.scoring.checks import training_ranges
from kaldi_mplda.settings import TrainingSettings
from kaldi_mplda.training.em import scarcity
from kaldi_mplda.training.training_set import TrainingSet

_LEVEL_COHORT = 2000


def fit_backend(data: TrainingSet, settings: TrainingSettings) -> MixtureBackend:
    """With one component, the gate and the weights of `data` are ignored."""
    single, steps = settings.n_components == 1, Preprocessing()
    for kind in STEPS:
        if data.final and not single and not kind.seen_by_em:
            data.statistics(settings)  # the one pass that EM needs then serves these steps too
        step, data = data.fit_step(settings, kind)
        steps = steps.then(step) if step else steps
    gate, gamma = (Gate.flat(np.ones(1)), data.gamma) if single else data.alignment(settings)
    learned = settings.gate == "learned" and not single
    if data.final and not single:
        for k in np.flatnonzero(scarcity(data.statistics(settings))):
            count = gamma[:, k].sum()
            warn(f"component {k + 1} has only about {count:.0f} vectors, so it borrows from others")

    thresholds, cohorts = None, []
    if settings.alignment == "hard" and not single:
        levels = [gamma.argmax(axis=1) == k for k in range(len(gate.weights))]
        mixture = FullMixture.side_by_side([_level_plda(data, level, settings) for level in levels])
        thresholds = np.array(settings.snr_thresholds or gate.boundaries(), float)
        cohorts = [_level_cohort(data.corpus.utterances.vectors, level) for level in levels]
    else:
        mixture = data.mixture(settings, single)
    alignment = "snr" if single else settings.alignment or "snr"
    ranges = training_ranges(steps, data.corpus.utterances) if data.final else np.zeros((2, 2))
    if single or alignment == "posteriors":  # SNRs that were given for the calibration alone
        ranges[0] = 0
    common = steps, mixture, gate, alignment, settings.pooling or "posterior", ranges
    quality = data.raw.quality if learned or settings.calibrated else None
    if thresholds is not None:
        return HardDecision(*common, thresholds, tuple(cohorts), settings=settings, quality=quality)
    return MixtureBackend(*common, settings=settings, quality=quality, learned_gate=learned)


def _level_plda(data: TrainingSet, level: Bools, settings: TrainingSettings) -> FullMixture:
    """The PLDA of one noise level, or of all the data if that level cannot train one."""
    speakers = data.corpus.speakers
    if (np.bincount(speakers[level]) > 1).sum() < 2:
        warn("a noise level lacks speakers with 2 or more utterances; its PLDA uses all levels")
        return data.mixture(settings, True)
    stats = data.gather(speakers, level[:, None] * data.corpus.copy_weights)
    return data.shrunk(data.run_em(stats, settings), stats, settings)


def _level_cohort(vectors: Floats, level: Bools) -> Floats:
    """Imaginary impostors for Z-norm, with the mean and covariance of a level's raw vectors."""
    # A handful of vectors would show through their own mean and covariance.
    rows = np.flatnonzero(level if level.sum() >= 100 else np.ones_like(level))
    some = rows[sample_rows(len(rows), 10 * _LEVEL_COHORT)]
    return imaginary_vectors(vectors[some].astype(float))


def imaginary_vectors(x: Floats) -> Floats:
    """Draws from the Gaussian that has the mean and covariance of these vectors."""
    half = np.random.default_rng(0).standard_normal((_LEVEL_COHORT // 2, x.shape[1]))
    half = half @ square_root(gram((x - x.mean(axis=0)).T) / len(x))
    return x.mean(axis=0) + np.vstack([half, -half])
