"""The header of a WAV file, read from a stream that cannot be rewound.

libsndfile needs to seek, and takes a streamed header's size at its word, so this part is ours.
"""

import struct
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO

from kaldi_mplda.errors import InputError

RIFF = b"RIFF"
PCM, _EXTENSIBLE = 1, 0xFFFE

_MAX_CHUNKS, _MAX_FORMAT_BYTES, _MAX_CHANNELS = 64, 1024, 1024
_READ_BYTES, _SPOOL_MEMORY = 1 << 19, 4 << 20


@dataclass(frozen=True)
class WaveHeader:
    """`size` is the bytes of samples, if known; `trailer` those of the chunks after them."""

    format_chunk: bytes
    rate: int
    channels: int
    is_pcm16: bool
    size: int | None
    trailer: int


def means_unknown(size: int) -> bool:
    """Whether this is what programs put for a size when they write to a pipe: a huge round
    number, which some of them take down to whole frames."""
    return any(abs(size - huge) <= 1 << 16 for huge in (0x7F00_0000, 1 << 31, 1 << 32))


def read_header(stream: IO[bytes], in_archive: bool) -> WaveHeader:
    """Read from just after 'RIFF' up to the first sample."""
    left, kind = struct.unpack("<I4s", read_exactly(stream, 8))
    if kind != b"WAVE":
        raise InputError("this is a RIFF file, but not WAVE audio")
    left, format_chunk = left - 4, b""
    for _ in range(_MAX_CHUNKS):
        name, size = struct.unpack("<4sI", read_exactly(stream, 8))
        left -= 8
        if name == b"data":
            # An archive's empty entry must not swallow the entries after it.
            if means_unknown(size) or (size == 0 and not (in_archive and left == 0)):
                return _header(format_chunk, None, 0)
            return _header(format_chunk, size, max(left - size, 0))
        size += size % 2
        left -= size
        if name != b"fmt ":
            skip(stream, size)
        elif 16 <= size <= _MAX_FORMAT_BYTES:
            format_chunk = read_exactly(stream, size)
        else:
            raise InputError(f"damaged WAV header: its format chunk claims {size} bytes")
    raise InputError(f"damaged WAV header: no samples in the first {_MAX_CHUNKS} chunks")


def encode_header(format_chunk: bytes, size: int) -> bytes:
    if size > 0xFFFF_0000:
        raise InputError(f"a WAV file holds at most 4 GiB, and this one needs {size} bytes")
    start = struct.pack("<4s4sI", b"WAVE", b"fmt ", len(format_chunk)) + format_chunk + b"data"
    return RIFF + struct.pack("<I", len(start) + 4 + size) + start + struct.pack("<I", size)


def read_pieces(stream: IO[bytes], size: int | None, multiple: int = 1) -> Iterator[bytes]:
    """Read to the end, or `size` bytes if that is sooner. A claimed size allocates nothing."""
    step = _READ_BYTES - _READ_BYTES % multiple
    while piece := stream.read(step if size is None else min(step, size)):
        size = None if size is None else size - len(piece)
        yield piece


def read_all(stream: IO[bytes], size: int) -> Iterator[bytes]:
    """As `read_pieces`, where all `size` bytes have to be there."""
    left = size
    for piece in read_pieces(stream, size):
        left -= len(piece)
        yield piece
    if left:
        raise InputError(f"truncated: the audio ends within a chunk of {size} bytes")


def skip(stream: IO[bytes], size: int) -> None:
    for _ in read_all(stream, size):
        pass


def read_exactly(stream: IO[bytes], size: int) -> bytes:
    if len(data := stream.read(size)) < size:
        raise InputError("truncated: the audio ends within its header")
    return data


def spool(data: Iterable[bytes]) -> IO[bytes]:
    """Keep bytes for later: in memory if they are few, else in a temporary file with no name."""
    with ExitStack() as on_failure:
        file = on_failure.enter_context(tempfile.SpooledTemporaryFile(_SPOOL_MEMORY))
        try:
            for piece in data:
                file.write(piece)
            file.seek(0)
        except OSError as error:
            raise InputError(f"cannot copy the audio to a temporary file: {error}") from None
        on_failure.pop_all()
    return file


def _header(format_chunk: bytes, size: int | None, trailer: int) -> WaveHeader:
    if not format_chunk:
        raise InputError("damaged WAV header: no format chunk comes before the samples")
    encoding, channels, rate, _, frame_bytes, bits = struct.unpack_from("<HHIIHH", format_chunk)
    if encoding == _EXTENSIBLE:
        encoding = int.from_bytes(format_chunk[24:26], "little")
    if not 1 <= channels <= _MAX_CHANNELS:
        raise InputError(f"there are {channels} channels, but there must be 1 to {_MAX_CHANNELS}")
    is_pcm16 = encoding == PCM and bits == 16
    if is_pcm16 and frame_bytes != 2 * channels:
        raise InputError(f"damaged WAV header: {channels} channels in {frame_bytes} bytes")
    return WaveHeader(format_chunk, rate, channels, is_pcm16, size, trailer)
