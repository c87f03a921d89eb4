"""Recursive filters, run as matrix products.

`scipy.signal.sosfilt` computes the same thing, and the tests hold us to it. But it takes one
sample at a time, and importing it costs more than measuring an hour of audio does here.

Cut the signal into blocks x_k (rows), and let s_k be the filter's state before block k. The filter
is linear, so for fixed matrices T, O, B and A

    y_k = x_k T + s_k O,        s_(k+1) = x_k B + s_k A.

Only the second equation is a recursion, and it is linear too. So a group of blocks gets its states
from one more product, given the state before the group. Those unroll to a sum over the earlier
groups, which a prefix scan adds up in log2(terms) passes, stopping where A^j has died away.
"""

from collections.abc import Sequence

import numpy as np

from kaldi_mplda.arrays import Floats

_BLOCK, _BLOCKS = 20, 8
GROUP = _BLOCK * _BLOCKS  # A filter takes a whole number of groups of this many samples.

# b0, b1, b2, a1, a2 of one second-order section, with a0 = 1
Section = tuple[float, float, float, float, float]


class Filter:
    """A stable cascade of second-order sections."""

    def __init__(self, sections: Sequence[Section]) -> None:
        # Run the recursion once, on every unit input and every unit state at the same time.
        units = np.eye(_BLOCK + 2 * len(sections))
        signal, state = units[:_BLOCK], units[_BLOCK:].reshape(len(sections), 2, -1)
        for x in signal:
            for (b0, b1, b2, a1, a2), z in zip(sections, state, strict=True):
                y = b0 * x + z[0]
                z[:] = b1 * x - a1 * y + z[1], b2 * x - a2 * y
                x[:] = y
        used = units.any(axis=1)  # A first-order section leaves its second state at zero.
        (t, b), (o, a) = (
            np.hsplit(x, [_BLOCK]) for x in np.vsplit(units.T[used][:, used], [_BLOCK])
        )
        # How the state before a group, and each block's x B, reach the states that follow.
        powers = [np.linalg.matrix_power(a, j) for j in range(_BLOCKS + 1)]
        reach = np.block([[0 * a] * j + powers[: len(powers) - j] for j in range(len(powers))])
        order = len(a)
        self._t, self._o, self._b = _single(t), _single(o), _single(b)
        self._from_start = _single(reach[:order, :-order])
        self._within, self._to_end = map(_single, np.hsplit(reach[order:], [-order]))
        self._doublings, power = [], powers[-1]
        while np.abs(power).max() > 1e-8:
            self._doublings.append(_single(power))
            power = power @ power
        self.at_rest: Floats = np.zeros(order, np.float32)

    def __call__(self, samples: Floats, state: Floats) -> tuple[Floats, Floats]:
        """Return the output and the next state. All calls but the last take whole `GROUP`s."""
        count = len(samples)
        if count % GROUP:
            samples = np.concatenate([samples, np.zeros(-count % GROUP, np.float32)])
        x = samples.reshape(-1, _BLOCK)
        driven = x.dot(self._b).reshape(-1, len(self._within))
        starts = np.concatenate([state[None], driven.dot(self._to_end)])
        for step, power in enumerate(self._doublings):
            starts[1 << step :] += starts[: -(1 << step)].dot(power)
        states = driven.dot(self._within)
        states += starts[:-1].dot(self._from_start)
        y = x @ self._t
        y += states.reshape(-1, len(state)) @ self._o
        return y.ravel()[:count], starts[-1]


def _single(matrix: Floats) -> Floats:
    return np.ascontiguousarray(matrix, np.float32)
