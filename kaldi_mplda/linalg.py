"""The few matrix operations that the model needs beyond NumPy's own.

SciPy has some of them, but importing `scipy.linalg` takes as long as scoring a million trials.
"""

from functools import reduce

import numpy as np

from kaldi_mplda.arrays import Floats, blocks
from kaldi_mplda.parallel import parallel_imap

# A variance below this share of the mean variance is treated as rounding error.
VARIANCE_FLOOR = 1e-6
# A covariance that is estimated from fewer vectors than this for each dimension is too noisy to
# invert, so training regularises it.
VECTORS_PER_DIMENSION = 2


def symmetric(matrix: Floats) -> Floats:
    return (matrix + np.swapaxes(matrix, -1, -2)) / 2


def gram(factors: Floats) -> Floats:
    """F Fᵀ, for one matrix or a stack."""
    return factors @ np.swapaxes(factors, -1, -2)


def weighted_scatter(x: Floats, weights: Floats) -> Floats:
    """Σ_i weights[i] x_i x_iᵀ in double precision, from products in the precision of x."""

    def part(rows: slice) -> Floats:
        own, total = weights[rows].astype(x.dtype), np.zeros((x.shape[1],) * 2)
        # NumPy multiplies a matrix by its own transpose in half the time. That needs the roots of
        # the weights, so positive and negative ones are summed separately.
        for sign in (1, -1):
            if len(chosen := np.flatnonzero(sign * own > 0)):
                scaled = x[rows][chosen] * np.sqrt(sign * own[chosen, None])
                total += sign * (scaled.T @ scaled)
        return total

    return reduce(np.add, parallel_imap(part, blocks(len(x), 4096)))


def spectrum(matrix: Floats) -> tuple[Floats, Floats]:
    """Eigenvalues of a positive semi-definite matrix, largest first, and eigenvectors (columns)."""
    values, vectors = np.linalg.eigh(matrix)
    return np.maximum(values[::-1], 0), np.ascontiguousarray(vectors[:, ::-1])


def rank(covariance: Floats) -> int:
    values = np.linalg.eigvalsh(covariance)
    return int((values > VARIANCE_FLOOR * values.mean()).sum())


def has_full_rank(covariance: Floats) -> bool:
    """Whether `rank` would find full rank. A Cholesky factorisation tells ten times faster."""
    floor = VARIANCE_FLOOR * np.diagonal(covariance).mean()
    return is_positive_definite(covariance - floor * np.eye(len(covariance)))


def square_root(matrix: Floats) -> Floats:
    """The symmetric root of a positive semi-definite matrix."""
    values, vectors = spectrum(matrix)
    return (vectors * np.sqrt(values)) @ vectors.T


def diagonalise(unit: Floats, other: Floats) -> tuple[Floats, Floats]:
    """Return λ, largest first, and U, with Uᵀ unit U = I and Uᵀ other U = diag(λ)."""
    whiten = inverse_root(unit)
    values, vectors = spectrum(whiten @ other @ whiten.T)
    return values, whiten.T @ vectors


def inverse_root(covariance: Floats) -> Floats:
    """The lower triangular W with W covariance Wᵀ = I."""
    return _triangular_inverse(np.linalg.cholesky(covariance))


def _triangular_inverse(lower: Floats) -> Floats:
    """Invert by recursing on the diagonal blocks, in a quarter of `np.linalg.inv`'s work."""
    if (half := len(lower) // 2) < 32:
        return np.linalg.inv(lower)
    top, bottom = _triangular_inverse(lower[:half, :half]), _triangular_inverse(lower[half:, half:])
    corner = -bottom @ lower[half:, :half] @ top
    return np.block([[top, np.zeros_like(corner.T)], [corner, bottom]])


def is_positive_definite(matrix: Floats) -> bool:
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return False
    return True


def floored(covariance: Floats, floor: float) -> Floats:
    """Raise every eigenvalue to at least `floor`."""
    if is_positive_definite(covariance - floor * np.eye(len(covariance))):
        return covariance
    values, vectors = spectrum(covariance)
    return symmetric((vectors * np.maximum(values, floor)) @ vectors.T)


def variances_along(covariances: Floats, basis: Floats) -> Floats:
    """The diagonal of Aᵀ C A for a basis A and one C or a stack, in the precision of A."""
    return (covariances.astype(basis.dtype) @ basis * basis).sum(axis=-2, dtype=float)


def toward_isotropy(covariance: Floats, share: float) -> Floats:
    """Blend a covariance with the multiple of I that has the same trace."""
    blend = (1 - share) * covariance
    blend[np.diag_indices_from(blend)] += share * np.trace(covariance) / len(blend)
    return blend


def row_dots(left: Floats, right: Floats) -> Floats:
    return np.matmul(left[:, None], right[:, :, None])[:, 0, 0]


def scaled_to_length(x: Floats, variances: Floats | float | None = None) -> Floats:
    """Scale each row to length √D, which is a Mahalanobis length if `variances` are given.

    A row of zeros is left as it is.
    """

    def squared_lengths(x: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return row_dots(x if variances is None else x / variances, x)

    squares = squared_lengths(x)
    # If a square may have overflowed or underflowed, scale each row by its largest value first.
    if not ((squares > 1e-30) & (squares < 1e30)).all():
        peaks = abs(x).max(axis=1, keepdims=True)
        squares = squared_lengths(x := x / np.where(peaks > 0, peaks, 1))
    return x * np.sqrt(x.shape[1] / np.where(squares > 0, squares, 1))[:, None]


def leading_factors(loadings: Floats, most: int) -> Floats:
    """Rotate the factors of (K, D, M) loadings to their principal axes, and keep the strongest.

    No more than `most` are kept, and none whose variance is negligible.
    """
    stacked = loadings.reshape(-1, loadings.shape[2])
    values, vectors = spectrum(stacked.T @ stacked)
    return loadings @ vectors[:, : np.clip((values > 1e-13 * values[0]).sum(), 1, most)]


def log_sum_exp(terms: Floats) -> Floats:
    """log Σ exp over the first axis. `terms` is used as scratch space."""
    if len(terms) == 1:
        return terms[0]
    peak = terms.max(axis=0)
    terms -= peak
    total = np.exp(terms, out=terms).sum(axis=0)
    return np.add(np.log(total, out=total), peak, out=total)


def log_normalised(log_weights: Floats) -> Floats:
    """Shift (n, K) log weights so that each row's weights sum to one."""
    return log_weights - log_sum_exp(log_weights.T.copy())[:, None]
