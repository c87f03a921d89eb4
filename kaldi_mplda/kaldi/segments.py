"""Kaldi's `segments`: utterance, recording, start and end in seconds, and perhaps a channel."""

from dataclasses import dataclass

from kaldi_mplda.errors import InputError, naming, quoted
from kaldi_mplda.kaldi.archive import duplicate_key
from kaldi_mplda.kaldi.streams import display_name, read_bytes
from kaldi_mplda.kaldi.text import decode_key, number, without_mark
from kaldi_mplda.limits import MAX_SECONDS


@dataclass(frozen=True)
class Segment:
    """An `end` of None means the end of the recording. `channel` is None if the line had none."""

    recording: str
    start: float
    end: float | None
    channel: int | None


def read_segments(rxfilename: str) -> dict[str, Segment]:
    """Map each utterance to its segment, in the file's order."""
    data = read_bytes(rxfilename)
    segments: dict[str, Segment] = {}
    with naming(display_name(rxfilename)):
        for line_number, line in enumerate(bytes(without_mark(data)).splitlines(), 1):
            if words := line.split():
                with naming(f"line {line_number}"):
                    if (key := decode_key(words[0])) in segments:
                        raise duplicate_key(key)
                    segments[key] = _segment(words, may_be_header=not segments)
    return segments


def _segment(words: list[bytes], may_be_header: bool) -> Segment:
    line = quoted(b" ".join(words))
    if len(words) not in (4, 5):
        raise InputError(f"expected 'utterance recording start end [channel]', found {line}")
    if may_be_header and words[2][:1].isalpha() and words[3][:1].isalpha():
        raise InputError(f"{line} has no times; is this line a header row?")
    start, end = number(words[2]), number(words[3])
    if not 0 <= start <= (start if end == -1 else end) <= MAX_SECONDS:
        raise InputError(
            f"times must run 0 <= start <= end <= {MAX_SECONDS:.0f} s, or end with -1: {line}"
        )
    if len(words) == 5 and not (words[4].isdigit() and len(words[4]) < 5):
        raise InputError(f"a channel is a number from 0, not {quoted(words[4])}")
    channel = int(words[4]) if len(words) == 5 else None
    return Segment(decode_key(words[1]), start, None if end == -1 else end, channel)
