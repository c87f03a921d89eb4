"""The regression that fits a calibration, by damped Gauss-Newton steps."""

from dataclasses import dataclass

import numpy as np

from kaldi_mplda.arrays import Floats, blocks
from kaldi_mplda.scores.metrics import log_loss_bits

_BLOCK = 1 << 15
_MAX_STEPS = 100
_FIRST_FLOOR = -4.0


def floored(llrs: Floats, floor: float) -> Floats:
    """log(exp(llrs) + exp(floor))."""
    return floor + np.log(2) * log_loss_bits(floor - llrs)


@dataclass(frozen=True)
class Regression:
    """Weighted logistic regression. Its parameters are the flattened A and B, and the floor."""

    scores: Floats
    signs: Floats  # +1 for a target, -1 otherwise
    weights: Floats
    enroll: Floats
    test: Floats
    prior_log_odds: float
    ridge: Floats
    failure_weight: float  # of an imaginary target trial whose score is minus infinity

    def solve(self) -> Floats:
        parameters = np.append(np.zeros(len(self.ridge) - 1), _FIRST_FLOOR)
        loss = self._loss(parameters)
        for _ in range(_MAX_STEPS):
            step = self._step(parameters)
            step /= max(1, np.abs(step).max())  # keeps exp() far from overflow
            while (new_loss := self._loss(parameters + step)) > loss:
                step /= 2
            parameters += step
            if loss - new_loss < 1e-8:
                break
            loss = new_loss
        return parameters

    def _forward(self, parameters: Floats) -> tuple[Floats, Floats]:
        """Each trial's sloped score, and its log-likelihood ratio."""
        log_slope, offset = (
            np.einsum("ij,ij->i", self.enroll @ matrix, self.test)
            for matrix in parameters[:-1].reshape(2, self.enroll.shape[1], -1)
        )
        sloped = np.exp(log_slope) * self.scores
        return sloped, floored(sloped + offset, parameters[-1])

    def _loss(self, parameters: Floats) -> float:
        margins = self.signs * (self._forward(parameters)[1] + self.prior_log_odds)
        bits = self.weights @ log_loss_bits(margins)
        bits += self.failure_weight * log_loss_bits(parameters[-1] + self.prior_log_odds)
        return float(np.log(2) * bits + self.ridge @ parameters**2 / 2)

    def _step(self, parameters: Floats) -> Floats:
        sloped, llrs = self._forward(parameters)
        wrong = _wrong(self.signs * (llrs + self.prior_log_odds))
        pull, curvature = self.weights * self.signs * wrong, self.weights * wrong * (1 - wrong)
        on_floor = np.exp(parameters[-1] - llrs)[:, None]
        descent, hessian = -self.ridge * parameters, np.diag(self.ridge)
        failure = _wrong(parameters[-1] + self.prior_log_odds)
        descent[-1] += self.failure_weight * failure
        hessian[-1, -1] += self.failure_weight * failure * (1 - failure) + 1e-12
        for block in blocks(len(sloped), _BLOCK):
            enroll = self.enroll[block] * (1 - on_floor[block])
            products = np.einsum("ij,ik->ijk", enroll, self.test[block]).reshape(len(enroll), -1)
            jacobian = np.hstack([products * sloped[block, None], products, on_floor[block]])
            descent += pull[block] @ jacobian
            jacobian *= np.sqrt(curvature[block, None])
            hessian += jacobian.T @ jacobian
        return np.linalg.solve(hessian, descent)


def _wrong(margins: Floats) -> Floats:
    """The posterior of the wrong label, given log odds in favour of the right one."""
    return (1 - np.tanh(margins / 2)) / 2
