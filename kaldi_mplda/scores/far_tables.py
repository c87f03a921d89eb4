"""Warn of SNRs or durations that lie far from those that a model or a calibration has seen."""

import numpy as np

from kaldi_mplda.arrays import Floats
from kaldi_mplda.errors import warn

# Speech from another source stays within these margins of the range that was seen. A table in other
# units, such as frames or samples, does not.
_FAR_DB, _FAR_DURATION_RATIO = 6.0, 4.0
# The median of fewer values varies more, so it gets twice the margin.
STEADY_MEDIAN_SIZE = 5


def warn_of_far_snrs(subject: str, snr: Floats, span: Floats, seen: str) -> None:
    """`span` is the low and the high end of what was `seen`, and NaN is an unknown SNR."""
    if (middle := _far_median(snr, span, _FAR_DB)) is not None:
        warn(
            f"{subject} lie far from {seen}: their median is {middle:.3g} dB, "
            f"against {span[0]:.3g} to {span[1]:.3g} dB. Were they measured the same way?"
        )


def warn_of_far_durations(subject: str, durations: Floats, span: Floats, seen: str) -> None:
    middle = _far_median(np.log(durations), np.log(span), np.log(_FAR_DURATION_RATIO))
    if middle is not None:
        warn(
            f"{subject} lie far from {seen}: their median is {np.exp(middle):.4g}, "
            f"against {span[0]:.4g} to {span[1]:.4g}. "
            "Are both in seconds, and not in frames, milliseconds or samples?"
        )


def _far_median(values: Floats, span: Floats, margin: float) -> float | None:
    if not len(known := np.sort(values[~np.isnan(values)])):
        return None
    middle, margin = (
        float(known[len(known) // 2]),
        margin * (2 if len(known) < STEADY_MEDIAN_SIZE else 1),
    )
    return None if span[0] - margin <= middle <= span[1] + margin else middle
