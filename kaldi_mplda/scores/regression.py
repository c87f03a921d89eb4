"""The logistic regression behind every calibration and fusion, and how its result is applied.

With P and Q some terms of a trial,

    x = exp(a · P) (score - pivot) + b · Q        llr = log(exp(x) + exp(floor))

The floor says that a share exp(floor) of targets score as impostors do (a cold, another
microphone), so no score is taken for certain proof against. a, b and the floor minimise the
prior-weighted cross-entropy plus a light penalty.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from kaldi_mplda.arrays import Bools, Floats, Ints, blocks
from kaldi_mplda.errors import InputError
from kaldi_mplda.parallel import parallel_map
from kaldi_mplda.scores.metrics import Cost, check_pairs, log_loss_bits, per_trial

_BLOCK = 1 << 15
_INITIAL_FLOOR = -4.0  # The optimiser starts from this floor.
# The ridge penalty on all terms but the constant ones is `_LEAST_RIDGE` + `_RIDGE_ONE_SPEAKER` / S²
# with S speakers. It fades with speakers and not with trials, since one speaker's are correlated.
_LEAST_RIDGE, _RIDGE_ONE_SPEAKER = 1e-3, 3.0
# Every term is also penalised by this over the number of trials in the smaller class, which keeps
# the slope finite when the classes do not overlap.
_RIDGE_ONE_TRIAL = 0.1
# The floor has a prior, so that it stays finite when no target in the data fails. The prior is
# this fraction of one more speaker whose target trials all fail, among at least this many speakers.
_UNSEEN_FAILURE, _FEWEST_SPEAKERS = 0.1, 20


def floored(llrs: Floats, floor: float) -> Floats:
    """Turn these into log(exp(llrs) + exp(floor)), in place."""
    flat = llrs.reshape(-1)

    def one_block(rows: slice) -> None:
        x = flat[rows]
        gap = np.exp(-abs(x - floor))
        np.add(np.maximum(x, floor, out=x), np.log1p(gap, out=gap), out=x)

    parallel_map(one_block, blocks(len(flat), 4 * _BLOCK))
    return flat.reshape(llrs.shape)


@dataclass(frozen=True)
class Fit:
    """The fitted parameters. `log_slope` is a, and `offset` is b."""

    log_slope: Floats
    offset: Floats
    pivot: float
    floor: float


def regress(
    scores: Floats,
    is_target: Bools,
    weights: Floats,
    terms: tuple[Floats, Floats],
    n_speakers: float,
    p_target: float = 0.5,
) -> Fit:
    """Fit on (n,) trials whose `weights` sum to 1 in each class.

    `terms` are P and Q, each (n, any) and of order one, with ones in the first column.
    """
    from scipy.optimize import minimize

    prior_log_odds, size = -Cost(p_target).threshold, terms[0].shape[1]
    pivot = sum(_median(scores[side], weights[side]) for side in (is_target, ~is_target)) / 2
    centred = scores.astype(np.float64) - pivot
    spread = float(np.median(abs(centred)) or abs(centred).max() or 1)
    centred, signs = centred / spread, np.where(is_target, 1.0, -1.0)
    # Dividing by the prior's entropy gives the penalty the same strength at every prior.
    entropy = -p_target * np.log2(p_target) - (1 - p_target) * np.log2(1 - p_target)
    weights = weights * np.where(is_target, p_target, 1 - p_target) / entropy
    failure = np.array([p_target / entropy * _UNSEEN_FAILURE / max(n_speakers, _FEWEST_SPEAKERS)])
    ridge = np.full(size + terms[1].shape[1], _LEAST_RIDGE + _RIDGE_ONE_SPEAKER / n_speakers**2)
    ridge[[0, size]] = 0
    ridge = np.append(ridge + _RIDGE_ONE_TRIAL / min(is_target.sum(), (~is_target).sum()), 1e-12)

    def sums(llrs: Floats, signs: Floats, weights: Floats, jacobian: Floats) -> list[Floats]:
        """The loss, its gradient, and the Gauss-Newton approximation of its Hessian."""
        margins = signs * (llrs + prior_log_odds)
        wrong = (1 - np.tanh(margins / 2)) / 2  # This is the posterior of the wrong label.
        gradient = -weights * signs * wrong @ jacobian
        jacobian *= np.sqrt(weights * wrong * (1 - wrong))[:, None]
        return [np.log(2) * weights @ log_loss_bits(margins), gradient, jacobian.T @ jacobian]

    @lru_cache(1)
    def expand(key: bytes) -> list[Floats]:
        parameters = np.frombuffer(key)
        a, b, floor = parameters[:size], parameters[size:-1], parameters[-1:]

        def one_block(rows: slice) -> list[Floats]:
            p, q = terms[0][rows], terms[1][rows]
            sloped = np.exp(p @ a) * centred[rows]
            llrs = floored(sloped + q @ b, floor[0])
            on_floor = np.exp(floor - llrs)[:, None]
            jacobian = np.hstack(
                [p * ((1 - on_floor) * sloped[:, None]), q * (1 - on_floor), on_floor]
            )
            return sums(llrs, signs[rows], weights[rows], jacobian)

        parts = parallel_map(one_block, blocks(len(scores), _BLOCK // 8))
        parts.append(sums(floor, np.ones(1), failure, np.eye(len(ridge))[-1:]))
        parts.append([ridge @ parameters**2 / 2, ridge * parameters, np.diag(ridge)])
        return [np.sum(kind, axis=0) for kind in zip(*parts, strict=True)]

    loss, gradient, hessian = (lambda p, i=i: expand(p.tobytes())[i] for i in range(3))
    start = np.append(np.zeros(len(ridge) - 1), _INITIAL_FLOOR)
    limits = {"gtol": 1e-5, "max_trust_radius": 3, "maxiter": 100}  # Short steps keep exp() finite.
    best = minimize(loss, start, (), "trust-exact", gradient, hessian, options=limits).x
    best[0] -= np.log(spread)
    return Fit(best[:size], best[size:-1], pivot, float(best[-1]))


def thin_trials(scores: Floats, is_target: Bools, most: int) -> tuple[Ints, Floats]:
    """At most `most` trials of each class, and weights that sum to 1 in each.

    The hardest carry most of the loss and are all kept. A fixed sample stands in for the rest.
    """
    kept, weights, half = [], [], most // 2
    for trials, hardest in ((np.flatnonzero(is_target), -1.0), (np.flatnonzero(~is_target), 1.0)):
        if (n := len(trials)) <= most:
            kept.append(trials)
            weights.append(np.full(n, 1 / n))
            continue
        order = np.argpartition(scores[trials] * hardest, n - half)
        easy = np.sort(order[: n - half])[np.random.default_rng(0).choice(n - half, half, False)]
        kept.append(trials[np.concatenate([easy, order[n - half :]])])
        weights.append(np.repeat([(n - half) / half, 1], half) / n)
    return np.concatenate(kept), np.concatenate(weights)


def _median(values: Floats, weights: Floats) -> float:
    order = np.argsort(values)
    return float(values[order[np.searchsorted(np.cumsum(weights[order]), weights.sum() / 2)]])


@dataclass(frozen=True)
class PreparedCalibration:
    """A calibration whose products e'A and e'B have been computed once for each enrolment.

    A side with one row stands for all of its utterances. With no `floor`, the result is x.
    """

    pivot: float
    floor: float | None
    enroll_log_slope: Floats  # (n_enroll, F) e'A
    enroll_offset: Floats  # (n_enroll, F) e'B
    test_features: Floats  # (n_test, F) t

    def apply_matrix(self, scores: ArrayLike, overwrite: bool = False) -> Floats:
        """Calibrate the (n_enroll, n_test) scores of every pair."""
        llrs = np.asarray(scores) if overwrite else np.array(scores, np.float64)
        sizes = len(self.enroll_offset), len(self.test_features)
        if llrs.ndim != 2 or any(n not in (1, m) for n, m in zip(sizes, llrs.shape, strict=True)):
            raise InputError(f"scores of shape {llrs.shape} do not fit qualities for {sizes}")
        test = np.ascontiguousarray(self.test_features.T, llrs.dtype)

        def one_block(rows: slice) -> None:
            x, own = llrs[rows], rows if sizes[0] > 1 else slice(None)
            work = self.enroll_log_slope[own].astype(x.dtype, copy=False) @ test
            x -= self.pivot
            x *= np.exp(work, out=work)
            x += np.matmul(self.enroll_offset[own].astype(x.dtype, copy=False), test, out=work)

        parallel_map(one_block, blocks(len(llrs), 1 + 4 * _BLOCK // llrs.shape[1]))
        return llrs if self.floor is None else floored(llrs, self.floor)

    def apply_pairs(self, scores: ArrayLike, pairs: ArrayLike) -> Floats:
        """Calibrate the (n,) scores of the (n, 2) enrolment and test row numbers `pairs`."""
        llrs = np.asarray(scores, dtype=np.float64).ravel() - self.pivot
        rows = check_pairs(pairs, llrs.size)

        def one_block(block: slice) -> None:
            e, t = rows[block, 0], for_trials(self.test_features, rows[block, 1])
            llrs[block] *= np.exp(np.einsum("ij,ij->i", for_trials(self.enroll_log_slope, e), t))
            llrs[block] += np.einsum("ij,ij->i", for_trials(self.enroll_offset, e), t)

        parallel_map(one_block, blocks(len(llrs), _BLOCK))
        return llrs if self.floor is None else floored(llrs, self.floor)


def for_trials(side: Floats, rows: Ints) -> Floats:
    """These rows of one side's values. A side with one row stands for all of its utterances."""
    if len(side) == 1:
        return np.broadcast_to(side, (len(rows), side.shape[1]))
    return per_trial(side, rows)
