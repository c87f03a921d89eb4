"""Stretches of a recording, read in any order after one decoding, and in little memory."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from tempfile import SpooledTemporaryFile, gettempdir

import numpy as np

from kaldi_mplda.arrays import Floats, blocks
from kaldi_mplda.audio.samples import PIECE, Samples, as_samples, check_rate, pick_channel
from kaldi_mplda.audio.snr import SnrMeter
from kaldi_mplda.audio.spans import Span
from kaldi_mplda.errors import InputError

_HELD_BYTES = 16 << 20  # A channel that is longer waits in a temporary file with no name.


@dataclass(frozen=True)
class Clip:
    """`length` samples at `rate` Hz, from `start` on. `source(start, length)` reads them."""

    source: Callable[[int, int], Floats]
    start: int
    length: int
    rate: int

    @classmethod
    def of(cls, samples: Floats, rate: int) -> "Clip":
        return cls(lambda start, length: samples[start : start + length], 0, len(samples), rate)

    @property
    def seconds(self) -> float:
        return self.length / self.rate

    def read(self) -> Floats:
        """The samples, as float32 with full scale at 1."""
        return self.source(self.start, self.length)

    def part(self, start: int, stop: int) -> "Clip":
        """As much as there is from sample `start` to `stop`."""
        length = max(min(stop, self.length) - start, 0)
        return replace(self, start=self.start + start, length=length)

    def during(self, span: Span) -> "Clip":
        """The same samples that `measure_spans` takes."""
        span.check_within(self.seconds)
        stop = self.length if span.end is None else int(span.end * self.rate + 0.5)
        return self.part(int(span.start * self.rate + 0.5), stop)

    def meter(self) -> SnrMeter:
        """A meter that has heard the whole clip."""
        meter = SnrMeter(self.rate)
        for piece in blocks(self.length, PIECE):
            meter.add(self.part(piece.start, piece.stop).read())
        return meter


@contextmanager
def decoded(
    pieces: Iterable[Samples], rate: int, channels: Iterable[int]
) -> Iterator[dict[int, Clip]]:
    """Walk a recording's pieces once, and give each of these channels as a clip."""
    rate, lock, length = check_rate(rate), threading.Lock(), 0

    def reader(file: "SpooledTemporaryFile[bytes]") -> Callable[[int, int], Floats]:
        def read(start: int, count: int) -> Floats:
            with lock:
                file.seek(4 * start)
                return np.frombuffer(file.read(4 * count), np.float32)

        return read

    with ExitStack() as stack:
        files = {c: stack.enter_context(SpooledTemporaryFile(_HELD_BYTES)) for c in set(channels)}
        try:
            for piece in pieces:
                length += len(piece)
                for channel, file in files.items():
                    file.write(as_samples(pick_channel(piece, channel)).tobytes())
        except OSError as error:
            raise InputError(f"cannot decode it into {gettempdir()}: {error.strerror}") from None
        yield {channel: Clip(reader(file), 0, length, rate) for channel, file in files.items()}
