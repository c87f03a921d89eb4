"""The weighted logistic regression that fits a calibration."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from kaldi_mplda.arrays import Floats, blocks
from kaldi_mplda.scores.metrics import log_loss_bits

_BLOCK = 1 << 15
_FIRST_FLOOR = -4.0


def floored(llrs: Floats, floor: float) -> Floats:
    """log(exp(llrs) + exp(floor))."""
    return floor + np.log(2) * log_loss_bits(floor - llrs)


@dataclass(frozen=True)
class Regression:
    """Its parameters are the flattened A and B of `calibration`, and the floor."""

    scores: Floats
    signs: Floats  # +1 for a target, -1 otherwise
    weights: Floats
    enroll: Floats
    test: Floats
    prior_log_odds: float
    ridge: Floats
    failure_weight: float  # of an imaginary target trial whose score is minus infinity

    def solve(self) -> Floats:
        from scipy.optimize import minimize

        start = np.append(np.zeros(len(self.ridge) - 1), _FIRST_FLOOR)
        at = lru_cache(1)(lambda key: self._expand(np.frombuffer(key)))
        loss, gradient, hessian = (lambda p, i=i: at(p.tobytes())[i] for i in range(3))
        limits = {"gtol": 1e-5, "max_trust_radius": 3, "maxiter": 100}  # exp() stays finite
        return minimize(loss, start, (), "trust-exact", gradient, hessian, options=limits).x

    def _expand(self, parameters: Floats) -> tuple[float, Floats, Floats]:
        """The loss, its gradient, and the Gauss-Newton approximation of its Hessian."""
        floor, penalty = parameters[-1], self.ridge * parameters
        loss, gradient, hessian = penalty @ parameters / 2, penalty, np.diag(self.ridge + 1e-12)

        def add(llrs: Floats, signs: Floats, weights: Floats, jacobian: Floats) -> float:
            margins = signs * (llrs + self.prior_log_odds)
            wrong = (1 - np.tanh(margins / 2)) / 2  # the posterior of the wrong label
            gradient[:] -= weights * signs * wrong @ jacobian
            jacobian *= np.sqrt(weights * wrong * (1 - wrong))[:, None]
            hessian[:] += jacobian.T @ jacobian
            return float(np.log(2) * weights @ log_loss_bits(margins))

        one = np.ones(1)
        loss += add(floor * one, one, self.failure_weight * one, np.eye(len(parameters))[-1:])
        for b in blocks(len(self.scores), _BLOCK):
            products = np.einsum("ij,ik->ijk", self.enroll[b], self.test[b]).reshape(
                b.stop - b.start, -1
            )
            log_slope, offset = parameters[:-1].reshape(2, -1) @ products.T
            sloped = np.exp(log_slope) * self.scores[b]
            llrs = floored(sloped + offset, floor)
            on_floor = np.exp(floor - llrs)[:, None]
            products *= 1 - on_floor
            jacobian = np.hstack([products * sloped[:, None], products, on_floor])
            loss += add(llrs, self.signs[b], self.weights[b], jacobian)
        return float(loss), gradient, hessian
