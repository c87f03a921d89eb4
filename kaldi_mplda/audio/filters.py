"""Recursive filters, run as matrix products.

`scipy.signal.sosfilt` computes the same thing, and the tests hold us to it. But it takes one
sample at a time, and importing it costs more than measuring an hour of audio does here.

Cut the signal into blocks x_k (rows), and let s_k be the filter's state before block k. The filter
is linear, so for fixed matrices T, O, B and A

    y_k = x_k T + s_k O,        s_(k+1) = x_k B + s_k A.

Only the second equation is a recursion. It unrolls to s_(k+1) = sum_j x_(k-j) B A^j, which a
prefix scan adds up in log2(terms) passes, stopping where A^j has died away.
"""

from collections.abc import Sequence

import numpy as np

from kaldi_mplda.arrays import Floats

BLOCK = 40

# b0, b1, b2, a1, a2 of one second-order section, with a0 = 1
Section = tuple[float, float, float, float, float]


class Filter:
    """A stable cascade of second-order sections."""

    def __init__(self, sections: Sequence[Section]) -> None:
        order = 2 * len(sections)
        # Run the recursion once, on every unit input and every unit state at the same time.
        units = np.eye(BLOCK + order)
        signal, state = units[:BLOCK], units[BLOCK:].reshape(len(sections), 2, -1)
        for x in signal:
            for (b0, b1, b2, a1, a2), z in zip(sections, state, strict=True):
                y = b0 * x + z[0]
                z[:] = b1 * x - a1 * y + z[1], b2 * x - a2 * y
                x[:] = y
        self._t, self._o = _single(signal.T[:BLOCK]), _single(signal.T[BLOCK:])
        self._b, power = _single(units[BLOCK:].T[:BLOCK]), units[BLOCK:].T[BLOCK:]
        self._doublings = []
        while np.abs(power).max() > 1e-8:
            self._doublings.append(_single(power))
            power = power @ power
        self.at_rest: Floats = np.zeros(order, np.float32)

    def __call__(self, samples: Floats, state: Floats) -> tuple[Floats, Floats]:
        """Return the output and the next state. All calls but the last take whole `BLOCK`s."""
        count = len(samples)
        if count % BLOCK:
            samples = np.concatenate([samples, np.zeros(-count % BLOCK, np.float32)])
        x = samples.reshape(-1, BLOCK)
        states = np.empty((len(x) + 1, len(state)), np.float32)
        states[0] = state
        np.matmul(x, self._b, out=states[1:])
        for step, power in enumerate(self._doublings):
            states[1 << step :] += states[: -(1 << step)].dot(power)
        y = x @ self._t
        y += states[:-1] @ self._o
        return y.ravel()[:count], states[-1]


def _single(matrix: Floats) -> Floats:
    return np.ascontiguousarray(matrix, np.float32)
