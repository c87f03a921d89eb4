"""Where each window lies: its recording, its channel and its times, checked as they come in."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kaldi_mplda.arrays import Floats, Ints, group_rows
from kaldi_mplda.errors import InputError, quoted
from kaldi_mplda.limits import MAX_SECONDS
from kaldi_mplda.speakers.counts import SpeakerCount
from kaldi_mplda.utterances import label_numbers, sorted_labels


@dataclass(frozen=True, eq=False)
class Recording:
    """The `rows` of a table that are one recording's windows, and their `times` (n, 2) if known."""

    name: str
    rows: Ints
    times: Floats | None
    count: SpeakerCount


@dataclass(frozen=True, eq=False)
class Timeline:
    """Window i is in the recording `names[numbers[i]]`, on `channels[i]`, during `times[i]`."""

    names: list[Any]
    numbers: Ints
    channels: Ints
    times: Floats | None

    @classmethod
    def of(
        cls, size: int, recordings: ArrayLike, channels: ArrayLike, times: ArrayLike | None
    ) -> "Timeline":
        """One recording or channel may stand for all `size` windows."""
        if np.ndim(recordings) == 0:
            recordings = np.full(size, recordings)
        tracks = np.full(size, channels) if np.ndim(channels) == 0 else np.asarray(channels)
        if tracks.shape != (size,) or tracks.dtype.kind not in "iu" or tracks.min() < 0:
            raise InputError(f"channels must be a whole number from 0 for each of {size} vectors")
        numbers = label_numbers(recordings, size, "recordings")
        spans = None if times is None else _checked_times(times, size)
        return cls(sorted_labels(recordings), numbers, tracks, spans)

    @property
    def recordings(self) -> list[str]:
        return [str(self.names[number]) for number in self.numbers.tolist()]

    def take(self, rows: Ints) -> "Timeline":
        times = None if self.times is None else self.times[rows]
        return Timeline(self.names, self.numbers[rows], self.channels[rows], times)

    def split(self, count: SpeakerCount, exact: int | Mapping[Any, int] | None) -> list[Recording]:
        """Each recording, with the `exact` number of speakers of all or of each, if that is known.

        A recording's channels share no audio, so their times are laid end to end.
        """
        recordings = []
        for number, rows in group_rows(self.numbers):
            name = self.names[number]
            if isinstance(exact, Mapping) and name not in exact:
                raise InputError(f"num_speakers has no number for {quoted(str(name))}")
            own = replace(count, exact=exact[name] if isinstance(exact, Mapping) else exact)
            times = None if self.times is None else self.times[rows]
            if times is not None:
                places = np.unique(self.channels[rows], return_inverse=True)[1]
                times += places[:, None] * times.max()
            recordings.append(Recording(str(name), rows, times, own))
        return recordings


def _checked_times(times: ArrayLike, size: int) -> Floats:
    try:
        spans = np.array(times, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"times must be an array of numbers: {error}") from None
    if spans.shape != (size, 2):
        raise InputError(f"times must be a start and an end for {size} vectors, not {spans.shape}")
    starts, ends = spans.T
    if not (usable := (starts >= 0) & (starts <= ends) & (ends <= MAX_SECONDS)).all():
        raise InputError(
            f"times must run 0 <= start <= end <= {MAX_SECONDS:.0f} s, "
            f"but row {usable.argmin()} is {spans[usable.argmin()].tolist()}"
        )
    return spans
