"""Who spoke when, as NIST's RTTM."""

from collections.abc import Iterable
from itertools import pairwise


def rttm_lines(recording: str, segments: Iterable[tuple[float, float, int]]) -> list[str]:
    """From (start, end, speaker) in seconds. As in Kaldi's `make_rttm.py`, windows that overlap
    are cut in the middle of the overlap, and neighbours of one speaker that touch are joined."""
    windows = [list(segment) for segment in sorted(segments)]
    for this, following in pairwise(windows):
        if this[1] > following[0]:
            # A window inside another leaves the end of the outer one to itself.
            middle, following[1] = (
                (min(this[1], following[1]) + following[0]) / 2,
                max(this[1], following[1]),
            )
            this[1] = following[0] = max(middle, this[0])
    turns: list[list[float]] = []
    for start, end, speaker in windows:
        if turns and turns[-1][2] == speaker and turns[-1][1] >= start:
            turns[-1][1] = end
        elif end > start:
            turns.append([start, end, speaker])
    return [
        f"SPEAKER {recording} 1 {start:.3f} {end - start:.3f} <NA> <NA> {speaker} <NA> <NA>\n"
        for start, end, speaker in turns
    ]
