"""Decode with soundfile, and make sure that the result is all of the recording.

libsndfile does not mind a file that was cut short. Of files that were joined it reads the first.
"""

import io
import os
import re
import shlex
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import pairwise
from mmap import ACCESS_READ, mmap
from typing import IO

import soundfile

from kaldi_mplda.arrays import Floats
from kaldi_mplda.errors import InputError, quoted
from kaldi_mplda.formats.mp3_frames import with_true_length
from kaldi_mplda.formats.wave_header import means_unknown, read_pieces, spool

_PIECE_SAMPLES = 1 << 18
# The head holds an MP3's cover picture, and the end holds a whole Ogg page.
_HEAD_BYTES, _END_BYTES = 1 << 20, 1 << 16
_TRIAL_BYTES = 16 << 20
_UNRECOGNISED = 1  # This is libsndfile's error number for an unknown format.
# libsndfile fits its count to the file, and only its log keeps what the header claimed.
_LOGGED_BYTES = re.compile(
    r"^ *(?:SSND|BODY|data|Data Size|Data length|riff|Riff size)[ :]+(\d+) \(?should be (\d+)", re.M
)
_LOGGED_FRAMES = re.compile(r"^ +(?:Frames|Rows : \d+ +Cols) +: (\d+)$", re.M)
_LOGGED_CUT = re.compile(r"^(\*\*\* File seems to be truncated|Seems to be a truncated)", re.M)
# A file of each format begins with these bytes, which are too many to occur by chance in another.
_SIGNATURES = {
    "OGG": rb"OggS\0\x02\0{8}.{12}\x01.(?:\x01vorbis|OpusHead)",
    "FLAC": rb"fLaC[\0\x80]\0\0\x22",
    "NIST": rb"NIST_1A\n +\d+\n",
}
_SIGNATURE_BYTES = 64


@contextmanager
def decode(file: IO[bytes]) -> Iterator[tuple[int, int, Iterator[Floats]]]:
    """The sample rate, the number of channels, and all the samples in pieces."""
    with ExitStack() as stack:
        decoder = stack.enter_context(Decoder(file))
        if decoder.subtype == "MPEG_LAYER_III":
            with mmap(file.fileno(), 0, access=ACCESS_READ) as data:
                if frames := with_true_length(data):
                    decoder = stack.enter_context(Decoder(stack.enter_context(spool(frames))))
        layout, starts = (decoder.samplerate, decoder.channels), _starts(file, decoder.format)
        pieces = _joined_pieces(file, starts, layout) if len(starts) > 1 else decoder.pieces()
        yield *layout, stack.enter_context(closing(pieces))


def _starts(file: IO[bytes], kind: str) -> list[int]:
    """The offset of each file of this `kind` within `file`, whose position is left as it was."""
    if kind not in _SIGNATURES:
        return []
    starts = set()
    # A decoder may share the descriptor, so the file is read through a mapping, a block at a time.
    size = os.fstat(file.fileno()).st_size
    for offset in range(0, size, _HEAD_BYTES):
        length = min(_HEAD_BYTES + _SIGNATURE_BYTES, size - offset)
        with mmap(file.fileno(), length, access=ACCESS_READ, offset=offset) as block:
            starts |= {
                offset + each.start() for each in re.finditer(_SIGNATURES[kind], block, re.S)
            }
    return sorted(starts)


def _joined_pieces(
    file: IO[bytes], starts: list[int], layout: tuple[int, int]
) -> Generator[Floats, None, None]:
    """Decode in turn the files that begin at `starts`. All must have this rate and channels."""
    for start, end in pairwise([*starts, file.seek(0, os.SEEK_END)]):
        file.seek(start)
        with spool(read_pieces(file, end - start)) as part, Decoder(part) as decoder:
            if (decoder.samplerate, decoder.channels) != layout:
                raise InputError(
                    f"{decoder.format} files that differ in sample rate or channels were joined; "
                    "split them"
                )
            yield from decoder.pieces()


class Decoder(soundfile.SoundFile):  # type: ignore[misc]
    """Reads a file that has a descriptor, forwards."""

    def __init__(self, file: IO[bytes]) -> None:
        file.seek(max(file.seek(0, os.SEEK_END) - _END_BYTES, 0))
        self._tail = file.read()
        file.seek(0)
        self._head = file.read(_HEAD_BYTES)
        # A file is opened by its name if it has one, since nothing else identifies a bare .gsm or
        # .vox. Any other is opened by its descriptor, because Ctrl-C would be lost in the
        # callbacks that read a Python file.
        path = file.name if isinstance(file.name, str) and os.path.isfile(file.name) else ""
        os.lseek(file.fileno(), 0, os.SEEK_SET)
        try:
            by_name = path and not path.lower().endswith(".raw")
            super().__init__(os.fsencode(path) if by_name else os.dup(file.fileno()))
        except soundfile.LibsndfileError as error:
            raise _undecodable(error, self._head, path) from None

    def seekable(self) -> bool:
        """Stop the seek after each read, which fails in a FLAC of unknown length."""
        return False

    def pieces(self) -> Generator[Floats, None, None]:
        """All the samples, each piece (samples, channels)."""
        count, step = 0, _PIECE_SAMPLES // self.channels
        try:
            while len(piece := self.read(step, "float32", always_2d=True)):
                count += len(piece)
                yield piece
        except soundfile.LibsndfileError as error:
            raise _undecodable(error, self._head) from None
        if self._is_cut(count):
            raise InputError(f"truncated: the {self.format} file breaks off after {count} samples")

    def _is_cut(self, count: int) -> bool:
        if self.format == "OGG":  # The last page must be whole, and say that it is the last.
            page = self._tail[self._tail.rfind(b"OggS") :]
            header = 27 + sum(page[26:27])
            return len(page) < header + sum(page[27:header]) or not page[5] & 4
        if self.format == "SDS":  # The file is MIDI messages, which all end in this byte.
            return self._tail[-1] != 0xF7
        if self.format == "NIST":
            claim = re.search(rb"sample_count -i (\d{1,18})", self._head[:4096])
            return bool(claim and count < int(claim[1]))
        if self.format == "MP3":  # Without a Xing frame, the length is only an estimate.
            return count < self.frames and bool(re.search(rb"\0(Xing|Info)\0\0\0", self._head))
        if self.format in ("AVR", "MPC2K", "MAT5"):
            return any(count < int(claim) for claim in _LOGGED_FRAMES.findall(self.extra_info))
        sizes = [map(int, pair) for pair in _LOGGED_BYTES.findall(self.extra_info)]
        return (
            any(claim > found + 1 and not means_unknown(claim) for claim, found in sizes)
            or (self.format == "FLAC" and count < self.frames < 1 << 62)
            or bool(_LOGGED_CUT.search(self.extra_info))
        )


def checked_pieces(start: bytes, stream: IO[bytes]) -> Iterator[bytes]:
    """`start` and the rest of a stream. If it is long and no audio, fail before copying it all."""
    head = start + stream.read(_TRIAL_BYTES)
    if len(head) > _TRIAL_BYTES:
        try:
            soundfile.info(io.BytesIO(head))
        except soundfile.LibsndfileError as error:
            if error.code == _UNRECOGNISED:
                raise _undecodable(error, head) from None
    yield head
    yield from read_pieces(stream, None)


def _undecodable(error: soundfile.LibsndfileError, head: bytes, path: str = "") -> InputError:
    file = shlex.quote(path) if path else "FILE"
    if head.startswith(b"NIST"):
        advice = f"if it is compressed, name it as a pipe: sph2pipe -f wav {file} |"
    elif head.startswith((b"\0B", b"PKL", b"NPY")):
        advice = "vectors, features and pickles are not audio"
    elif re.match(rb"\S+ (RIFF|AUDIO)|[^\0-\x08\x0e-\x1f]+$", head[:200]):
        advice = "a list or an archive needs 'scp:' or 'ark:' before its name"
    else:
        pipe = f"ffmpeg -nostdin -v error -i {file} -f wav - |"
        advice = f"unless it is damaged, name it as a pipe: {pipe}"
    cause = error.error_string.rstrip(".")
    return InputError(f"cannot decode audio that starts {quoted(head[:12])} ({cause}); {advice}")
