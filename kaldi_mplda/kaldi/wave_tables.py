"""Tables of audio: wav.scp, and archives of WAV files or of kaldiio's entries."""

import re
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from io import BufferedReader
from typing import IO, TypeVar, cast

from kaldi_mplda.errors import InputError, naming, quoted, warn
from kaldi_mplda.formats.wave import Recording, open_recording, take_recording
from kaldi_mplda.kaldi.archive import archive_entries, load, parse_script
from kaldi_mplda.kaldi.specifiers import Rspecifier, parse_rspecifier
from kaldi_mplda.kaldi.streams import open_input
from kaldi_mplda.limits import MAX_KEY_BYTES
from kaldi_mplda.processes import forked_imap
from kaldi_mplda.progress import progress

Result = TypeVar("Result")

# WAV, FLAC, Ogg, SPHERE and MP3 files start with these bytes, and no key does.
_AUDIO_FILE = re.compile(
    rb"RIFF....WAVE|fLaC[\0\x80]|OggS\0|NIST_1A\n|ID3[\2-\4]|\xff[\xe0-\xfb]", re.S
)


@dataclass(frozen=True)
class WaveEntry:
    """A recording yet to be opened: an archive's once, a script's any number of times.
    `place` is how messages refer to it."""

    key: str
    source: str | IO[bytes]
    place: str
    permissive: bool = False

    def apply(self, function: Callable[[str, Recording], Result]) -> Result | None:
        """`function(key, recording)`, or None if that fails under the 'p' flag."""
        try:
            with naming(self.place), open_recording(self.source) as recording:
                return function(self.key, recording)
        except InputError as error:
            if not self.permissive:
                raise
            warn(f"{error}; skipped because of the 'p' flag")
            return None


def wave_entries(rspecifier: str, wanted: Container[str] | None = None) -> Iterable[WaveEntry]:
    """A list for a script. An archive is read as it is walked, one entry at a time."""
    source = parse_rspecifier(rspecifier)
    entries = _script_entries(source) if source.is_script else _archive_entries(source)
    kept = (entry for entry in entries if wanted is None or entry.key in wanted)
    return list(kept) if source.is_script else kept


@contextmanager
def map_recordings(
    function: Callable[[str, Recording], Result], entries: Iterable[WaveEntry]
) -> Iterator[Iterable[tuple[str, Result | None]]]:
    """Give each key with what `WaveEntry.apply` gives, in order. A list is shared among the
    cores; an archive, which has to be read in turn, is not."""

    def apply(entry: WaveEntry) -> tuple[str, Result | None]:
        return entry.key, entry.apply(function)

    listed = entries if isinstance(entries, list) else None
    results = forked_imap(apply, listed) if listed else (apply(entry) for entry in entries)
    with closing(results):  # Closing the results ends the workers, whatever stops the caller.
        yield progress(results, "recordings", len(listed) if listed else None)


def _script_entries(source: Rspecifier) -> Iterator[WaveEntry]:
    data = load(source)
    with naming(source.name):
        if re.match(rb"\S+ (RIFF....WAVE|AUDIO[\x01-\x08])", data[:MAX_KEY_BYTES], re.S):
            raise InputError("this is an archive; read it with 'ark:', not 'scp:'")
        _refuse_audio_file(data[:16])
        script = parse_script(data)
    for key, name in script.items():
        yield WaveEntry(key, name, f"{source.name}: key {quoted(key)} ({name})", source.permissive)


def _archive_entries(source: Rspecifier) -> Iterator[WaveEntry]:
    with open_input(source.stream) as stream:
        with naming(source.name):
            _refuse_audio_file(cast(BufferedReader, stream).peek(16))
        steps = partial(_word, stream), partial(take_recording, stream)
        for key, file in archive_entries(source, *steps):
            with file:
                yield WaveEntry(key, file, f"{source.name}: key {quoted(key)}", source.permissive)


def _refuse_audio_file(start: bytes) -> None:
    if _AUDIO_FILE.match(start):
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
