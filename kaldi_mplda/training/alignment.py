"""Fit the gate, which shares each training utterance among the components."""

from dataclasses import dataclass, replace

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, blocks
from kaldi_mplda.errors import InputError, warn
from kaldi_mplda.linalg import log_normalised
from kaldi_mplda.model.gate import Gate, fit_gate
from kaldi_mplda.model.gaussians import Gaussians, fit_gaussians
from kaldi_mplda.model.preprocessing import Preprocessing
from kaldi_mplda.model.quality import QualityModel
from kaldi_mplda.settings import TrainingSettings
from kaldi_mplda.training.corpus import Corpus
from kaldi_mplda.utterances import Utterances

_CLEAN_DB = 20.0  # Above this SNR, noise hardly changes a vector. It only decides a warning.
# No variance of the mixture on vectors falls below this share of their mean variance, so that no
# component collapses onto a few of them.
_RELATIVE_VARIANCE_FLOOR = 0.01
# A learned gate's standard deviation is this share of the gap between its means, so that
# neighbouring components overlap and the weights change smoothly.
_GATE_WIDTH = 0.5


@dataclass(frozen=True, eq=False)
class Alignment:
    """A `gate`, and the weights `gamma` (n, K) that it gives. A learned gate has its `quality`."""

    gate: Gate
    gamma: Floats
    quality: QualityModel | None = None

    @classmethod
    def single(cls, count: int) -> "Alignment":
        return cls(Gate.flat(np.ones(1)), np.ones((count, 1)))

    @classmethod
    def given(cls, gamma: Floats) -> "Alignment":
        return cls(Gate.flat(gamma.mean(axis=0) + 1e-12), gamma)

    def take(self, rows: Ints) -> "Alignment":
        return replace(self, gamma=self.gamma[rows])


def snr_alignment(utterances: Utterances, settings: TrainingSettings) -> Alignment:
    """The papers' gate, which is a Gaussian mixture on the SNR."""
    if utterances.snr is None or np.isnan(utterances.snr).all():
        raise InputError("no training utterance has an SNR")
    known, size = utterances.snr[~np.isnan(utterances.snr)], settings.n_components or 1
    gate = fit_gate(known, size)
    if len(gate.weights) < size:
        problem = f"the SNRs take only {len(gate.weights)} distinct values"
        if settings.snr_thresholds:
            raise InputError(f"{problem}, too few for {size} noise levels")
        warn(f"{problem}, so the model has that many components in place of {size}")
    return Alignment(gate, np.exp(gate.log_posteriors(utterances.snr)))


def warn_if_clean(snr: Floats) -> None:
    if len(known := snr[~np.isnan(snr)]) and np.percentile(known, 5) > _CLEAN_DB:
        warn(
            f"nearly all training speech is clean (above {_CLEAN_DB:g} dB), so no component "
            "learns noise; wav-add-noise makes noisy copies"
        )


def learned_alignment(
    utterances: Utterances, quality: QualityModel, centre: Floats, size: int
) -> Alignment:
    """A gate on the effective SNR, whose components take about equal shares of the data."""
    levels = quality.effective_snr(quality.measure(utterances, centre))
    means = np.quantile(levels, (np.arange(size) + 0.5) / size)
    std = max(_GATE_WIDTH * np.diff(means).mean(), 1e-3)
    gate = Gate(np.ones(size) / size, means, np.full(size, std))
    return Alignment(gate, np.exp(gate.log_posteriors(levels)), quality)


def vector_alignment(corpus: Corpus, steps: Preprocessing, size: int) -> Alignment:
    """A Gaussian mixture on the vectors, started from slices of their first principal component."""
    x, vectors = corpus.preprocessed_sample(steps)[0], corpus.utterances.vectors
    main = np.linalg.eigh(np.atleast_2d(np.cov(x.T)))[1][:, -1]
    slices = np.array_split(np.argsort(x @ main), min(size, len(x)))
    means = np.array([x[rows].mean(axis=0) for rows in slices])
    floor = _RELATIVE_VARIANCE_FLOOR * x.var(axis=0).mean()
    variances = np.tile(np.maximum(x.var(axis=0), floor), (len(means), 1))
    start = Gaussians(np.ones(len(means)) / len(means), means, variances)
    fit = fit_gaussians(x, np.ones(len(x)) / len(x), start, floor, 1e-3)[0]
    joints = [fit.log_joint(steps(vectors[rows])) for rows in blocks(len(vectors), 4096)]
    return Alignment.given(np.exp(log_normalised(np.vstack(joints))))
