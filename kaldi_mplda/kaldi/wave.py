"""Decode one recording a piece at a time, and encode one.

16-bit WAV is read as it arrives. Everything else goes to soundfile, by way of a temporary file
unless it is a file of its own already.
"""

import os
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from kaldi_mplda.errors import InputError, quoted, warn
from kaldi_mplda.kaldi.streams import display_name, open_input, split_offset
from kaldi_mplda.kaldi.wave_header import (
    RIFF,
    WaveHeader,
    encode_header,
    mono_pcm16,
    read_header,
    read_pieces,
)

_OTHER_FORMATS = (b"fLaC", b"NIST", b"OggS", b"FORM", b"RIFX", b"RF64", b"ID3")
_PIECE_SAMPLES = 1 << 18
_SPOOL_MEMORY = 4 << 20
_UNKNOWN_LENGTH = 1 << 62


@dataclass(frozen=True)
class Recording:
    """`pieces` can be walked once. Each is (samples, channels), int16 or float32."""

    rate: int
    channels: int
    pieces: Iterator[NDArray[Any]]

    def read(self) -> NDArray[Any]:
        """All the samples at once."""
        return np.concatenate(list(self.pieces) or [np.empty((0, self.channels), np.int16)])


@contextmanager
def open_recording(rxfilename: str) -> Iterator[Recording]:
    """Open what a line of wav.scp names: a file, an archive offset or a pipe."""
    with open_input(rxfilename) as stream:
        magic = stream.read(4)
        if magic == RIFF:
            in_archive = split_offset(rxfilename)[1] > 0
            header = read_header(stream, in_archive)
            data = sample_bytes(stream, header, None if in_archive else display_name(rxfilename))
            with decode_wave(header, data) as recording:
                yield recording
        elif magic.startswith(_OTHER_FORMATS):
            with _as_file(magic, stream) as file, _decode_file(file) as recording:
                yield recording
        elif magic:
            start = quoted(magic + stream.read(20))
            raise InputError(
                f"this is not WAV, FLAC or SPHERE audio: it starts {start}; "
                "a list or an archive needs 'scp:' or 'ark:' before its name"
            )
    if not magic:  # only now, since a pipe's own failure says more
        raise InputError("there is no audio: the input is empty")


def choose_channel(key: str, recording: Recording, channel: int) -> int:
    """Kaldi's meaning of --channel: -1 expects one channel, and warns if it takes one of more."""
    if channel < 0 and recording.channels > 1:
        warn(f"{quoted(key)} has {recording.channels} channels; taking 0, or give --channel")
    return max(channel, 0)


def sample_bytes(stream: IO[bytes], header: WaveHeader, name: str | None) -> Iterator[bytes]:
    """The samples after a header. If some are missing, a file of its own (which has a `name`)
    gets a warning, as in Kaldi, because converters often guess the size. An archive fails."""
    size = 0
    for piece in read_pieces(stream, header.size, 2 * header.channels):
        size += len(piece)
        yield piece
    if header.size is not None and size < header.size:
        problem = f"truncated: the header promises {header.size} bytes of audio, but {size} follow"
        if name is None:
            raise InputError(problem)
        warn(f"{name}: {problem}")


@contextmanager
def decode_wave(header: WaveHeader, data: Iterable[bytes]) -> Iterator[Recording]:
    """Decode the pieces that `sample_bytes` gave."""
    channels = header.channels
    if header.is_pcm16:
        flat = (np.frombuffer(b, "<i2", len(b) // (2 * channels) * channels) for b in data)
        yield Recording(header.rate, channels, (piece.reshape(-1, channels) for piece in flat))
        return
    blank = encode_header(header.format_chunk, 0)
    with spool(chain([blank], data)) as file:
        size = file.tell() - len(blank)
        file.seek(0)
        file.write(encode_header(header.format_chunk, size))
        with _decode_file(file) as recording:
            yield recording


def encode_wave(samples: NDArray[np.int16], rate: int) -> bytes:
    """One channel as the WAV file that Kaldi reads."""
    header = encode_header(mono_pcm16(rate), samples.nbytes)
    return b"".join([header, np.ascontiguousarray(samples, "<i2").data])


def spool(data: Iterable[bytes]) -> IO[bytes]:
    """Keep bytes for later: in memory if they are few, else in a temporary file with no name."""
    file = tempfile.SpooledTemporaryFile(_SPOOL_MEMORY)  # noqa: SIM115 (the caller closes it)
    try:
        for piece in data:
            file.write(piece)
        file.flush()
    except BaseException as error:
        file.close()
        if isinstance(error, OSError):
            raise InputError(f"cannot copy the audio to a temporary file: {error}") from None
        raise
    return file


@contextmanager
def _as_file(start: bytes, stream: IO[bytes]) -> Iterator[IO[bytes]]:
    if stat.S_ISREG(os.fstat(stream.fileno()).st_mode) and stream.tell() == len(start):
        yield stream
    else:
        with spool(chain([start], read_pieces(stream, None))) as file:
            yield file


@contextmanager
def _decode_file(file: IO[bytes]) -> Iterator[Recording]:
    import soundfile

    class Forwards(soundfile.SoundFile):  # type: ignore[misc]
        def seekable(self) -> bool:
            """Stop the seek after each read, which fails in a FLAC of unknown length."""
            return False

    def pieces() -> Iterator[NDArray[Any]]:
        count, step = 0, _PIECE_SAMPLES // sound.channels
        with _explained():
            while len(piece := sound.read(step, "float32", always_2d=True)):
                count += len(piece)
                yield piece
        if sound.format == "FLAC" and count < sound.frames < _UNKNOWN_LENGTH:
            raise InputError(f"truncated: {sound.frames} samples are due, but {count} follow")

    # A descriptor, because Ctrl-C would be lost in the callbacks that read a Python file.
    descriptor = os.dup(file.fileno())
    file.flush()
    os.lseek(descriptor, 0, os.SEEK_SET)
    with _explained():
        sound = Forwards(descriptor)
    with sound:
        yield Recording(sound.samplerate, sound.channels, pieces())


@contextmanager
def _explained() -> Iterator[None]:
    import soundfile

    try:
        yield
    except soundfile.LibsndfileError as error:
        raise InputError(
            f"cannot decode the audio ({error.error_string.rstrip('.')}); if it is not damaged, "
            "convert it in a pipe, such as 'sph2pipe -f wav FILE |' for compressed SPHERE"
        ) from None
