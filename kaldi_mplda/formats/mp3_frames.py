"""Give an MP3 its true length, since libsndfile stops reading at the length that it expects.

It takes that from the Xing frame at the start, which in joined files counts only the first of them.
With no such frame, it guesses from the size of the first frame, which misleads at a variable rate.
"""

import re
import struct
from collections.abc import Iterator
from itertools import chain
from mmap import mmap

from kaldi_mplda.errors import InputError

_TAG_OR_FRAME = re.compile(rb"ID3[\2-\4]\0.([\0-\x7f]{4})|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]..", re.S)
_FRAME_COUNT = re.compile(rb"(?:Xing|Info)\0\0\0[\1\3\5\7\x09\x0b\x0d\x0f](....)", re.S)
# These tables are indexed by fields of a frame's header. A zero marks a value that is not in use.
_MPEG1_KILOBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_MPEG2_KILOBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
_MPEG1_RATES, _RATE_DIVISORS = (44100, 48000, 32000, 0), (4, 0, 2, 1)


def with_true_length(data: mmap) -> Iterator[bytes] | None:
    """All the frames of `data` behind a Xing frame that counts them, or None if it has one."""
    count, layouts, first = 0, set(), b""
    for frame in _frames(data):
        count, first = count + 1, first or frame
        layouts.add(_layout(frame))
    if len(layouts) > 1:
        raise InputError("MP3 files that differ in sample rate or channels were joined; split them")
    stated = _FRAME_COUNT.search(first[:64])
    if not count or (stated and int.from_bytes(stated[1], "big") >= count - 1):
        return None
    # The new frame has no checksum, and a bit rate that leaves room for the count. The count comes
    # after the side information, whose size depends on the version and the channels.
    header = bytes([0xFF, first[1] | 1, 0x90 | first[2] & 0x0C, first[3]])
    rate, is_mono = _layout(first)
    side_bytes = (17 if is_mono else 32) if rate >= 32000 else (9 if is_mono else 17)
    xing = header + bytes(side_bytes) + struct.pack(">4sII", b"Xing", 1, count)
    return chain([xing.ljust(_frame_bytes(header), b"\0")], _frames(data))


def _frames(data: mmap) -> Iterator[bytes]:
    """Each whole frame of layer III. Tags and anything else between the frames are passed over."""
    position, previous_end = 0, -1
    while found := _TAG_OR_FRAME.search(data, position):
        start = found.start()
        if found[1]:  # An ID3 tag gives its size in seven bits of each byte.
            position = found.end() + sum(byte << 7 * i for i, byte in enumerate(found[1][::-1]))
            continue
        end = start + _frame_bytes(found[0])
        # Other data can look like a header, so a frame must adjoin another frame.
        adjoins = start == previous_end or data[end : end + 2] == found[0][:2]
        if start < end <= len(data) and adjoins:
            yield data[start:end]
            position = previous_end = end
        else:
            position = start + 1


def _layout(header: bytes) -> tuple[int, bool]:
    """The sample rate, and whether there is only one channel."""
    rate = _MPEG1_RATES[header[2] >> 2 & 3] // _RATE_DIVISORS[header[1] >> 3 & 3]
    return rate, header[3] >> 6 == 3


def _frame_bytes(header: bytes) -> int:
    """The size of the frame, or 0 if its header gives none."""
    rate = _layout(header)[0]
    samples, kilobits = (1152, _MPEG1_KILOBITS) if rate >= 32000 else (576, _MPEG2_KILOBITS)
    bits_per_second, padding = 1000 * kilobits[header[2] >> 4], header[2] >> 1 & 1
    return samples * bits_per_second // (8 * rate) + padding if rate and bits_per_second else 0
