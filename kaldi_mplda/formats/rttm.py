"""Who spoke when, as NIST's RTTM."""

from collections.abc import Iterable, Iterator, Mapping
from heapq import heappop, heappush

from kaldi_mplda.errors import InputError, missing_keys, quoted
from kaldi_mplda.kaldi.segments import Segment

Turn = tuple[float, float, str]
"""A start and an end in seconds, and a speaker."""


def rttm_text(segments: Mapping[str, Segment], speakers: Mapping[str, str], channel: int) -> str:
    """The RTTM of the segments that `speakers` labels, recording by recording in sorted order.

    `channel` fills the channel column. A segment that names a channel adds its number to that.
    """
    if missing := [key for key in speakers if key not in segments]:
        raise InputError(f"no times for {missing_keys(missing, segments)}")
    windows = dict[tuple[str, int], list[Turn]]()
    for key, speaker in speakers.items():
        if (segment := segments[key]).end is None:
            raise InputError(f"{quoted(key)} ends at -1, but an RTTM needs its end")
        track = segment.recording, channel + (segment.channel or 0)
        windows.setdefault(track, []).append((segment.start, segment.end, speaker))
    return "".join(
        f"SPEAKER {recording} {number} {start:.3f} {end - start:.3f} <NA> <NA> {who} <NA> <NA>\n"
        for (recording, number), own in sorted(windows.items())
        for start, end, who in turns(own)
    )


def turns(windows: Iterable[Turn]) -> list[Turn]:
    """As in Kaldi's `make_rttm.py`, windows that overlap are cut in the middle of the overlap, and
    neighbours of one speaker that touch are joined."""
    joined = list[Turn]()
    for start, end, speaker in _cut(sorted(windows)):
        if joined and joined[-1][1:] == (start, speaker):
            joined[-1] = joined[-1][0], end, speaker
        elif end > start:
            joined.append((start, end, speaker))
    return joined


def _cut(pending: list[Turn]) -> Iterator[Turn]:
    """A window inside another, to which Kaldi gives a negative length, interrupts the outer one."""
    start, end, speaker = heappop(pending)
    while pending:
        next_start, next_end, next_speaker = heappop(pending)
        if next_end <= start:
            continue  # its time has gone to others
        if next_end < end:
            heappush(pending, (next_end, end, speaker))
            cut = max(next_start, start)
        else:
            cut = max(min((next_start + end) / 2, end), start)
        yield start, cut, speaker
        start, end, speaker = max(cut, next_start), next_end, next_speaker
    yield start, end, speaker
