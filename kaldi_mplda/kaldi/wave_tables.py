"""Tables of audio: wav.scp, and archives of WAV files."""

from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, TypeVar

from kaldi_mplda.errors import InputError, naming, quoted, warn
from kaldi_mplda.kaldi.archive import duplicate_key, load, parse_script
from kaldi_mplda.kaldi.specifiers import Rspecifier, parse_rspecifier
from kaldi_mplda.kaldi.streams import display_name, open_input
from kaldi_mplda.kaldi.text import decode_key
from kaldi_mplda.kaldi.wave import Recording, decode_wave, open_recording, sample_bytes, spool
from kaldi_mplda.kaldi.wave_header import RIFF, WaveHeader, read_header, read_pieces, skip
from kaldi_mplda.limits import MAX_KEY_BYTES
from kaldi_mplda.processes import forked_imap
from kaldi_mplda.progress import progress

Result = TypeVar("Result")


@dataclass(frozen=True)
class WaveEntry:
    """A recording yet to be opened: an archive's once, a script's any number of times.
    `place` is how messages refer to it."""

    key: str
    place: str
    opener: Callable[[], AbstractContextManager[Recording]]
    permissive: bool = False

    def apply(self, function: Callable[[str, Recording], Result]) -> Result:
        with naming(self.place), self.opener() as recording:
            return function(self.key, recording)


def single_entry(key: str, rxfilename: str) -> WaveEntry:
    return WaveEntry(key, display_name(rxfilename), partial(open_recording, rxfilename))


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
    """Give each key with `function(key, recording)`, in order.

    A list is shared among the cores; an archive, which has to be read in turn, is not.
    The result is None for an entry that failed under the 'p' flag.
    """

    def attempt(entry: WaveEntry) -> tuple[str, Result | None]:
        try:
            return entry.key, entry.apply(function)
        except InputError as error:
            if not entry.permissive:
                raise
            warn(f"{error}; skipped because of the 'p' flag")
            return entry.key, None

    listed = entries if isinstance(entries, list) else None
    results = forked_imap(attempt, listed) if listed else (attempt(entry) for entry in entries)
    with closing(results):  # which ends the workers, whatever stops the caller
        yield progress(results, "recordings", len(listed) if listed else None)


def _script_entries(source: Rspecifier) -> Iterator[WaveEntry]:
    data = load(source)
    with naming(source.name):
        if b" RIFF" in data[:MAX_KEY_BYTES] and b"WAVEfmt " in data[:MAX_KEY_BYTES]:
            raise InputError("this is an archive; read it with 'ark:', not 'scp:'")
        if data[:4] in (RIFF, b"fLaC") and b"\0" in data[:64]:
            raise InputError("this is an audio file, not a list of keys and files")
        script = parse_script(data)
    for key, name in script.items():
        place = f"{source.name}: key {quoted(key)} ({name})"
        yield WaveEntry(key, place, partial(open_recording, name), source.permissive)


def _archive_entries(source: Rspecifier) -> Iterator[WaveEntry]:
    seen: set[str] = set()
    with open_input(source.stream) as stream:
        while word := _word(stream):
            place = f"{source.name}: key {quoted(word)}"
            try:
                key = decode_key(word)
                header, data = _take_entry(stream)
            except InputError as error:
                if not source.permissive:
                    raise InputError(f"{place}: {error}") from None
                warn(f"{place}: {error}; reading stops here because of the 'p' flag")
                return
            if key in seen:
                raise InputError(f"{source.name}: {duplicate_key(key)}")
            seen.add(key)
            yield WaveEntry(key, place, partial(_open_kept, header, data), source.permissive)


def _word(stream: IO[bytes]) -> bytes:
    """A key and the one space after it. A key that is too long is cut just past the limit."""
    word = bytearray()
    while len(word) <= MAX_KEY_BYTES and (byte := stream.read(1)):
        if not byte.isspace():
            word += byte
        elif word:
            break
    return bytes(word)


def _take_entry(stream: IO[bytes]) -> tuple[WaveHeader, IO[bytes]]:
    if (start := stream.read(4)) != RIFF:
        if RIFF.startswith(start):
            raise InputError("truncated: no audio follows the key")
        raise InputError(
            f"expected WAV audio, found {quoted(start + stream.read(20))}; "
            "a wav.scp is read with 'scp:', and vectors or features are not audio"
        )
    header = read_header(stream, in_archive=True)
    data = spool(sample_bytes(stream, header, None))
    skip(stream, header.trailer)
    return header, data


@contextmanager
def _open_kept(header: WaveHeader, data: IO[bytes]) -> Iterator[Recording]:
    with data:
        data.seek(0)
        with decode_wave(header, read_pieces(data, None, 2 * header.channels)) as recording:
            yield recording
