"""Measure any number of stretches of a recording in one pass over its samples."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from kaldi_mplda.audio.decisions import VadDecisions
from kaldi_mplda.audio.samples import Samples, check_rate, pick_channel
from kaldi_mplda.audio.snr import SnrMeter, SnrReading, Unmeasurable
from kaldi_mplda.errors import InputError, naming, quoted
from kaldi_mplda.parallel import serial_blas

# As in extract-segments, a segment may end this many seconds after its recording.
MAX_OVERSHOOT = 0.5


@dataclass(frozen=True)
class Span:
    """From `start` to `end` seconds of one `channel`. No `end` means the end of the recording.
    `vad` holds the decisions for this stretch alone, if the built-in detector is not wanted."""

    start: float = 0.0
    end: float | None = None
    channel: int = 0
    vad: VadDecisions | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.start <= (self.start if self.end is None else self.end) < float("inf"):
            raise InputError(f"a span cannot run from {self.start} to {self.end} s")

    def check_within(self, seconds: float) -> None:
        """Raise `Unmeasurable` unless a recording of so many `seconds` holds this span."""
        if self.start > seconds or (self.end or 0) > seconds + MAX_OVERSHOOT:
            raise Unmeasurable(f"its recording ends before it, at {seconds:.2f} s")


def measure_spans(
    pieces: Iterable[Samples], rate: int, spans: Mapping[str, Span]
) -> dict[str, SnrReading | Unmeasurable]:
    """Give each span its reading, or the reason why it has none. `spans` may overlap.

    `pieces` are consecutive parts of a recording at `rate` Hz, each (samples,) or (samples,
    channels); one that is in memory is a list of one. Only one piece is held at a time.
    """

    def sample(seconds: float) -> int:
        return int(seconds * rate + 0.5)

    def finish(key: str, meter: SnrMeter, seconds: float = math.inf) -> None:
        with naming(f"utterance {quoted(key)}"):
            try:
                spans[key].check_within(seconds)
                results[key] = meter.finish(spans[key].vad)
            except Unmeasurable as reason:
                results[key] = reason.with_traceback(None)

    check_rate(rate)
    results: dict[str, SnrReading | Unmeasurable] = {}
    coming = sorted(spans, key=lambda key: -spans[key].start)
    running: dict[str, SnrMeter] = {}
    position = 0
    with serial_blas():
        for piece in pieces:
            following, keys = position + len(piece), list(running)
            while coming and sample(spans[coming[-1]].start) < following:
                keys.append(coming.pop())
            for key in keys:
                span, meter = spans[key], running.pop(key, None) or SnrMeter(rate)
                stop = following + 1 if span.end is None else sample(span.end)
                part = piece[max(sample(span.start) - position, 0) : stop - position]
                meter.add(pick_channel(part, span.channel))
                if stop <= following:
                    finish(key, meter)
                else:
                    running[key] = meter
            position = following
        for key in [*running, *coming]:
            finish(key, running.get(key) or SnrMeter(rate), position / rate)
    return {key: results[key] for key in spans}
