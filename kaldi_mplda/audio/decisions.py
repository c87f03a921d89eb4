"""Lay the decisions of Kaldi's VAD over our own frames."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from kaldi_mplda.arrays import Bools
from kaldi_mplda.errors import InputError

_SLACK = 2  # Resampling or rounding may change the number of frames by this much.


@dataclass(frozen=True)
class VadDecisions:
    """`speech`, (frames,), is 1 for each feature frame of speech and 0 for the others.
    `frame_shift` and `frame_length` are the features', in milliseconds."""

    speech: ArrayLike
    frame_shift: float = 10.0
    frame_length: float = 25.0

    def pauses(self, frames: int, our_shift: float, length: int, rate: int) -> Bools:
        """Mark which of our `frames`, `our_shift` samples each, are not speech.

        The number of decisions shows whether the features were made with --snip-edges.
        """
        speech = as_decisions(self.speech)
        if not min(self.frame_shift, self.frame_length) * rate >= 1000:
            raise InputError("the VAD's frame shift and length are in milliseconds, such as 10")
        # A layout is a number of frames, the sample at which the first frame's middle part starts,
        # and the shift in samples.
        layouts = []
        exact = self.frame_shift * rate / 1000, self.frame_length * rate / 1000
        # Kaldi rounds both down to whole samples, but may have worked at another rate.
        for shift, window in ((int(exact[0]), int(exact[1])), exact):
            layouts.append((1 + (length - window) // shift, (window - shift) / 2, shift))
            layouts.append(((length + shift // 2) // shift, 0, shift))
        count, start, shift = min(layouts, key=lambda layout: abs(layout[0] - len(speech)))
        if abs(count - len(speech)) > _SLACK or not len(speech):
            raise InputError(
                f"the VAD has {len(speech)} frames, but {length / rate:.2f} s of audio make "
                f"{layouts[0][0]} ({layouts[1][0]} without snipped edges); "
                "were they made from other audio or segments, or with another frame shift?"
            )
        centres = (np.arange(frames) + 0.5) * our_shift
        return ~speech.take(((centres - start) // shift).astype(np.intp), mode="clip")


def as_decisions(values: ArrayLike) -> Bools:
    """Check a vector of zeros and ones, and return it as booleans."""
    given = np.asarray(values)
    if given.ndim != 1 or (given != given.astype(bool)).any():
        raise InputError("VAD decisions must be a vector of 0 and 1")
    return given.astype(bool)
