"""Decode one recording a piece at a time, and encode one.

16-bit WAV is read as it arrives. Everything else goes to soundfile, by way of a temporary file
unless it is a file of its own already.
"""

import os
import re
import stat
import struct
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from kaldi_mplda.errors import InputError, quoted, warn
from kaldi_mplda.formats.wave_header import (
    PCM,
    RIFF,
    WaveHeader,
    encode_header,
    read_all,
    read_exactly,
    read_header,
    read_pieces,
    skip,
    spool,
)
from kaldi_mplda.kaldi.streams import display_name, open_input, split_offset

# WAV, FLAC, Ogg, SPHERE and MP3 files start with these bytes, and no key does.
AUDIO_START = re.compile(
    rb"RIFF....WAVE|fLaC[\0\x80]|OggS\0|NIST_1A\n|ID3[\2-\4]|\xff[\xe0-\xfb]", re.S
)
_KALDIIO = b"AUDI"  # These are the first four bytes of kaldiio's mark, AUDIO.
_TRAILER_BYTES = 1 << 16  # The chunks that follow a WAV file's samples are shorter than this.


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
def open_recording(source: str | Path | IO[bytes]) -> Iterator[Recording]:
    """Open what a line of wav.scp names (a file, an archive offset or a pipe), or what
    `take_recording` gave. A `Path` is a plain file, whatever its name looks like."""
    with ExitStack() as stack:
        opened, name = _open(source)
        stream = stack.enter_context(opened)
        if (start := stream.read(4)) == _KALDIIO:
            stream = stack.enter_context(_take_kaldiio_entry(stream))
            start = stream.read(4)
        if start == RIFF:
            header = read_header(stream, in_archive=name is None)
            data, channels = _sample_bytes(stream, header, name), header.channels
            if header.is_pcm16:
                flat = (np.frombuffer(b, "<i2", len(b) // (2 * channels) * channels) for b in data)
                yield Recording(header.rate, channels, (x.reshape(-1, channels) for x in flat))
                return
            stream = stack.enter_context(_spool_wave(header, data))
        elif not start:
            stack.close()  # If a pipe has failed, closing it raises an error that says more.
            raise InputError("there is no audio: the input is empty")
        from kaldi_mplda.formats.wave_decoder import checked_pieces, decode

        if start != RIFF and not _is_whole_file(stream, len(start)):
            stream = stack.enter_context(spool(checked_pieces(start, stream)))
        yield Recording(*stack.enter_context(decode(stream)))


def _open(source: str | Path | IO[bytes]) -> tuple[AbstractContextManager[IO[bytes]], str | None]:
    """The stream, and its name unless it is part of an archive."""
    if isinstance(source, str):
        return open_input(source), None if split_offset(source)[1] else source
    if not isinstance(source, Path):
        return source, None
    try:
        return open(str(source), "rb"), str(source)
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}") from None


def take_recording(archive: IO[bytes]) -> IO[bytes]:
    """Copy the entry that comes next in an archive into a file of its own."""
    if (start := archive.read(4)) == _KALDIIO:
        return _take_kaldiio_entry(archive)
    if start != RIFF:
        if len(start) < 4:
            raise InputError("truncated: no audio follows the key")
        raise InputError(
            f"expected WAV audio or kaldiio's AUDIO, found {quoted(start + archive.read(20))}; "
            "a wav.scp is read with 'scp:', and vectors, features and pickles are not audio"
        )
    header = read_header(archive, in_archive=True)
    file = _spool_wave(header, _sample_bytes(archive, header, None))
    skip(archive, header.trailer)
    return file


def choose_channel(key: str, recording: Recording, channel: int) -> int:
    """Kaldi's meaning of --channel: -1 expects one channel, and warns if it takes one of more."""
    if channel < 0 and recording.channels > 1:
        warn(f"{quoted(key)} has {recording.channels} channels; taking 0, or give --channel")
    return max(channel, 0)


def encode_wave(samples: NDArray[np.int16], rate: int) -> bytes:
    """One channel as the WAV file that Kaldi reads."""
    header = encode_header(struct.pack("<HHIIHH", PCM, 1, rate, 2 * rate, 2, 16), samples.nbytes)
    return b"".join([header, np.ascontiguousarray(samples, "<i2").data])


def _take_kaldiio_entry(archive: IO[bytes]) -> IO[bytes]:
    """After the mark come the width of a size, the size, and a whole file of any format."""
    letter, width = struct.unpack("cB", read_exactly(archive, 2))
    if letter != b"O" or not 1 <= width <= 8:
        raise InputError("this starts like an entry of kaldiio's audio archives, but is damaged")
    size = int.from_bytes(read_exactly(archive, width), "little")
    return spool(read_all(archive, size))


def _sample_bytes(stream: IO[bytes], header: WaveHeader, name: str | None) -> Iterator[bytes]:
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
        warn(f"{display_name(name)}: {problem}")
    elif name and re.search(rb"RIFF....WAVEfmt ", stream.read(_TRAILER_BYTES), re.S):
        raise InputError("WAV files were joined byte by byte; join their samples, as sox does")


def _is_whole_file(stream: IO[bytes], taken: int) -> bool:
    return stat.S_ISREG(os.fstat(stream.fileno()).st_mode) and stream.tell() == taken


def _spool_wave(header: WaveHeader, data: Iterable[bytes]) -> IO[bytes]:
    """A WAV file whose header gives the true size."""
    blank = encode_header(header.format_chunk, 0)
    file = spool(chain([blank], data))
    size = file.seek(0, os.SEEK_END) - len(blank)
    file.seek(0)
    file.write(encode_header(header.format_chunk, size))
    file.seek(0)
    return file
