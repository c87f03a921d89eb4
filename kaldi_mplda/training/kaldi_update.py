"""Adapt to unlabelled in-domain vectors, as `ivector-adapt-plda` does, component by component."""

from dataclasses import dataclass, replace

import numpy as np

from kaldi_mplda.arrays import Floats
from kaldi_mplda.errors import InputError
from kaldi_mplda.limits import MAX_FACTORS
from kaldi_mplda.linalg import diagonalise, gram, leading_factors, square_root, symmetric
from kaldi_mplda.model.backend import MixtureBackend
from kaldi_mplda.model.mixture import FullMixture
from kaldi_mplda.scoring.scorer import kernel_of
from kaldi_mplda.training.statistics import accumulate
from kaldi_mplda.utterances import Utterances

# A component with fewer vectors than this for each dimension cannot estimate its own update, which
# is then blended with the update of all components together.
_VECTORS_PER_DIMENSION = 10


@dataclass(frozen=True)
class Scales:
    """Kaldi's options: where excess variance goes, and how much the mean's shift adds to it."""

    within_covar: float = 0.3
    between_covar: float = 0.7
    mean_diff: float = 1.0


def kaldi_update(backend: MixtureBackend, utterances: Utterances, scales: Scales) -> MixtureBackend:
    if not all(0 <= scale < np.inf for scale in vars(scales).values()):
        raise InputError(f"adaptation scales must not be negative: {scales}")
    mixture, size = backend.mixture.full, len(utterances)
    weights = kernel_of(backend).gate_weights(utterances)
    stats = accumulate(utterances.vectors, backend.preprocessing, np.zeros(size, int), weights)
    counts = stats.counts[0]
    totals = gram(mixture.loadings) + mixture.residuals
    shifts = stats.means - mixture.means

    pooled_shift = counts @ shifts / size
    offsets = shifts - pooled_shift
    about_pooled = stats.scatters.sum(axis=0) + offsets.T * counts @ offsets
    pooled_total = np.tensordot(counts / size, totals, 1)
    pooled = _excess(pooled_total, about_pooled / size, pooled_shift, scales)
    trust = np.minimum(counts / (_VECTORS_PER_DIMENSION * shifts.shape[1]), 1)
    excess = np.array([pooled] * len(mixture))
    for k in np.flatnonzero(trust):
        own = _excess(totals[k], stats.scatters[k] / counts[k], shifts[k], scales)
        excess[k] += trust[k] * (own - pooled)
    means = mixture.means + pooled_shift + trust[:, None] * offsets

    # The extra speaker variance gets new factors. Symmetric roots give them one meaning in all
    # components, and the old factors keep theirs.
    extra = np.array([square_root(scales.between_covar * part) for part in excess])
    loadings = leading_factors(np.concatenate([mixture.loadings, extra], axis=2), MAX_FACTORS)
    residuals = symmetric(mixture.residuals + scales.within_covar * excess)
    return replace(
        backend.uncalibrated("Kaldi's update"), mixture=FullMixture(means, loadings, residuals)
    )


def _excess(total: Floats, seen: Floats, shift: Floats, scales: Scales) -> Floats:
    """The variance that was seen beyond the model's total covariance."""
    values, axes = diagonalise(total, seen + scales.mean_diff * np.outer(shift, shift))
    return gram(total @ axes * np.sqrt(np.maximum(values - 1, 0)))
