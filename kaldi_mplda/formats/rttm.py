"""Who spoke when, as NIST's RTTM."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush

from kaldi_mplda.arrays import Floats
from kaldi_mplda.errors import InputError, quoted

Turn = tuple[float, float, str]
"""A start and an end in seconds, and a speaker."""


@dataclass(frozen=True, eq=False)
class Diarization:
    """Who spoke when, as `MixturePlda.diarize` finds it.

    Attributes:
        speakers: each window's speaker, or None if its vector is all zeros.
        recordings: each window's recording.
        channels: each window's channel, from 0.
        times: (n, 2) each window's start and end in seconds, or None if they were not given.
    """

    speakers: Sequence[str | None]
    recordings: Sequence[str]
    channels: Sequence[int]
    times: Floats | None

    def turns(self) -> dict[tuple[str, int], list[Turn]]:
        """The turns of each recording and channel, as (start, end, speaker) in order of time."""
        if self.times is None:
            raise InputError("turns need the windows' times")
        tracks = dict[tuple[str, int], list[Turn]]()
        columns = self.recordings, self.channels, self.times.tolist(), self.speakers
        for recording, channel, (start, end), speaker in zip(*columns, strict=True):
            if speaker is not None:
                tracks.setdefault((recording, channel), []).append((start, end, speaker))
        return {track: turns(windows) for track, windows in sorted(tracks.items())}

    def rttm(self, first_channel: int = 1) -> str:
        """The text of an RTTM file, in which the channels are numbered from `first_channel`."""
        for name in {*self.recordings, *self.speakers}:
            if name is not None and name.split() != [name]:
                raise InputError(f"a name in an RTTM is one word, unlike {quoted(name)}")
        return "".join(
            f"SPEAKER {recording} {first_channel + channel} {start:.3f} {end - start:.3f} "
            f"<NA> <NA> {speaker} <NA> <NA>\n"
            for (recording, channel), own in self.turns().items()
            for start, end, speaker in own
        )


def turns(windows: Iterable[Turn]) -> list[Turn]:
    """Turns in whole milliseconds, none of which is empty.

    As in Kaldi's `make_rttm.py`, windows that overlap are cut in the middle of the overlap, and
    neighbours of one speaker that touch are joined.
    """
    joined = list[Turn]()
    for exact_start, exact_end, speaker in _cut(sorted(windows)):
        start, end = round(exact_start, 3), round(exact_end, 3)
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
            continue  # Its time has gone to others.
        if next_end < end:
            heappush(pending, (next_end, end, speaker))
            cut = max(next_start, start)
        else:
            cut = max(min((next_start + end) / 2, end), start)
        yield start, cut, speaker
        start, end, speaker = max(cut, next_start), next_end, next_speaker
    yield start, end, speaker
