"""Tables of audio: wav.scp, and archives of WAV files or of kaldiio's entries."""

import logging
import os
import re
import time
from collections import UserDict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from io import BufferedReader
from pathlib import Path
from typing import IO, Any, TypeVar, cast

from kaldi_mplda.audio.samples import as_samples, check_rate, pick_channel
from kaldi_mplda.audio.spans import Span
from kaldi_mplda.errors import InputError, naming, quoted, warn
from kaldi_mplda.formats.wave import (
    AUDIO_START,
    Recording,
    choose_channel,
    open_recording,
    take_recording,
)
from kaldi_mplda.kaldi.archive import archive_entries, load, parse_script
from kaldi_mplda.kaldi.segments import Segment, read_segments
from kaldi_mplda.kaldi.specifiers import Rspecifier, parse_rspecifier
from kaldi_mplda.kaldi.streams import open_input
from kaldi_mplda.limits import MAX_KEY_BYTES
from kaldi_mplda.parallel import num_threads, parallel_imap, thread_count
from kaldi_mplda.processes import forked_imap
from kaldi_mplda.progress import progress

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_LOG_SECONDS = 10
LEFT_OUT, _P_FLAG = "it is left out", "skipped because of the 'p' flag"


@dataclass(frozen=True)
class WaveEntry:
    """A recording yet to be opened: an archive's once, a script's any number of times.
    `place` is how messages refer to it. With an `excuse`, a failure is only a warning."""

    key: str
    source: str | Path | IO[bytes] | Recording
    place: str
    excuse: str = ""

    @classmethod
    def lenient(cls, key: str, path: Path) -> "WaveEntry":
        """A file that is named and left out if it is bad."""
        return cls(key, path, str(path), LEFT_OUT)

    def apply(self, function: Callable[[str, Recording], Result]) -> Result | None:
        """`function(key, recording)`, or None if that fails and there is an excuse."""
        source = self.source
        opened = nullcontext(source) if isinstance(source, Recording) else open_recording(source)
        try:
            with naming(self.place), opened as recording:
                return function(self.key, recording)
        except InputError as error:
            if not self.excuse:
                raise
            warn(f"{error}; {self.excuse}")
            return None


class RecordingSegments:
    """The options --segments and --channel: which stretches of each recording are utterances."""

    def __init__(self, rxfilename: str | None, channel: int) -> None:
        self.segments, self._channel = read_segments(rxfilename) if rxfilename else {}, channel
        self.by_recording: dict[str, dict[str, Segment]] = {}
        for key, segment in self.segments.items():
            self.by_recording.setdefault(segment.recording, {})[key] = segment
        self.wanted = self.by_recording if rxfilename else None

    def spans(self, name: str, audio: Recording) -> dict[str, Span]:
        """Without segments, the whole recording is one utterance."""
        spans = {}
        for key, part in self.by_recording.get(name, {name: Segment(name, 0, None, None)}).items():
            channel = self._channel if part.channel is None else part.channel
            if self.segments and channel < 0 and audio.channels > 1:
                raise InputError(f"segment {quoted(key)} needs a channel column, or --channel")
            spans[key] = Span(part.start, part.end, choose_channel(name, audio, channel))
        return spans


def wave_entries(rspecifier: str, wanted: Container[str] | None = None) -> Iterable[WaveEntry]:
    """A list for a script. An archive is read as it is walked, one entry at a time."""
    source = parse_rspecifier(rspecifier)
    if not source.is_script:
        return _archive_entries(source, wanted)
    return [entry for entry in _script_entries(source) if wanted is None or entry.key in wanted]


def read_noises(entries: Iterable[WaveEntry]) -> Mapping[str, Any]:
    """Map keys to (samples, rate). A list's files are read at each look-up, so it may name more
    audio than memory holds. A bad file that has an excuse has no samples, and so is never used."""

    def read(_: str, audio: Recording) -> tuple[Any, int]:
        return as_samples(pick_channel(audio.read(), 0)), check_rate(audio.rate)

    class Noises(UserDict[str, Any]):
        def __getitem__(self, key: str) -> Any:
            found = self.data[key]
            return (found.apply(read) if on_demand else found) or ([], 0)

    on_demand = isinstance(entries, list)
    return Noises({entry.key: entry if on_demand else entry.apply(read) for entry in entries})


@contextmanager
def map_recordings(
    function: Callable[[str, Recording], Result],
    entries: Iterable[WaveEntry],
    threads: bool = False,
) -> Iterator[Iterable[tuple[str, Result | None]]]:
    """Give each key with what `WaveEntry.apply` gives, in order. A list is shared among the
    cores; an archive, which has to be read in turn, is not. `threads` share either, and suit a
    function that spends its time in one long call."""

    def apply(entry: WaveEntry) -> tuple[str, Result | None]:
        with num_threads(share or thread_count()):
            return entry.key, entry.apply(function)

    listed = entries if isinstance(entries, list) else None
    # A few recordings get several cores each, and so does an archive's only one.
    share = max(thread_count() // len(listed), 1) if listed else 0
    in_turn = (parallel_imap if threads else map)(apply, entries)
    results = forked_imap(apply, listed) if listed and not threads else (each for each in in_turn)
    with closing(results):  # Closing the results ends the workers, whatever stops the caller.
        total = len(listed) if listed else None
        yield progress(_logged(results, total), "recordings", total)


def _logged(results: Iterable[Result], total: int | None) -> Iterator[Result]:
    """A job's log has no progress bar, so it gets a line now and then."""
    last = time.monotonic()
    for count, result in enumerate(results, 1):
        yield result
        if time.monotonic() - last >= _LOG_SECONDS and not os.isatty(2):
            log.info("Done with %d%s recordings", count, f" of {total}" if total else "")
            last = time.monotonic()


def _script_entries(source: Rspecifier) -> Iterator[WaveEntry]:
    data = load(source)
    with naming(source.name):
        if re.match(rb"\S+ (RIFF....WAVE|AUDIO[\x01-\x08])", data[:MAX_KEY_BYTES], re.S):
            raise InputError("this is an archive; read it with 'ark:', not 'scp:'")
        _refuse_audio_file(data[:16])
        script = parse_script(data)
    for key, name in script.items():
        place = f"{source.name}: key {quoted(key)} ({name})"
        yield WaveEntry(key, name, place, _P_FLAG * source.permissive)


def _archive_entries(source: Rspecifier, wanted: Container[str] | None) -> Iterator[WaveEntry]:
    with open_input(source.stream) as stream:
        with naming(source.name):
            _refuse_audio_file(cast(BufferedReader, stream).peek(16))
        steps = partial(_word, stream), partial(take_recording, stream)
        for key, file in archive_entries(source, *steps):
            if wanted is None or key in wanted:  # Applying the entry closes its file.
                place = f"{source.name}: key {quoted(key)}"
                yield WaveEntry(key, file, place, _P_FLAG * source.permissive)
            else:
                file.close()


def _refuse_audio_file(start: bytes) -> None:
    if AUDIO_START.match(start):
        raise InputError(
            "this is an audio file, not a list of keys and files or an archive; "
            'give it a key, as in "scp:echo utt1 FILE |"'
        )


def _word(stream: IO[bytes]) -> bytes:
    """A key and the one space after it. A key that is too long is cut just past the limit."""
    word = bytearray()
    while len(word) <= MAX_KEY_BYTES and (byte := stream.read(1)):
        if not byte.isspace():
            word += byte
        elif word:
            break
    return bytes(word)
