"""One vector as any toolkit saves it: Kaldi's vector, a matrix of one row, `.npy`, or in a `.npz`.

NumPy parses only the header of its files, which is a literal. The values are taken as plain
numbers, after their size is checked against the bytes that are there. Nothing is ever unpickled.
"""

import io
import math
import struct
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kaldi_mplda.arrays import Floats
from kaldi_mplda.errors import InputError, naming, quoted
from kaldi_mplda.kaldi.objects import BINARY_MARK, Reader
from kaldi_mplda.kaldi.streams import Buffer
from kaldi_mplda.limits import MAX_KEY_BYTES, check_dimension

ZIP_MARK = b"PK\x03\x04"

_NPY_MARK = b"\x93NUMPY"
_COMPRESSED_BYTES = {b"CM ": 9, b"CM2 ": 2, b"CM3 ": 1}  # for each value of a single row
_NO_PICKLES = "which could run code if it were loaded; save plain arrays with numpy.save or kaldiio"


def read_embedding(reader: Reader, text_type: type = np.float32) -> Floats:
    """A finite (D,) vector: doubles as doubles, text as `text_type`, and the rest as singles."""
    start = reader.peek(6)
    if reader.binary and start[1:2] == b"M":
        return _as_vector(_compressed_row(reader) if start[:1] == b"C" else reader.matrix())
    if reader.binary:
        check_dimension(len(vector := reader.vector()))
        return vector
    if start.startswith(b"NPY"):  # kaldiio's: the size of a size, a size, and a .npy file
        reader.take(reader.take(4)[3])
    if start.startswith((_NPY_MARK, b"NPY")):
        return _as_vector(_read_npy(reader.take))
    if start.startswith(ZIP_MARK):
        if len(arrays := dict(_npz_arrays(reader.data))) != 1:
            raise InputError(f"expected one array in the .npz file, found {len(arrays)}")
        return _as_vector(arrays.popitem()[1])
    if start.startswith((b"PKL", b"\x80")):
        raise InputError(f"this is a pickle, {_NO_PICKLES}")
    return _as_vector(reader.matrix(), text_type)


def npz_entries(data: Buffer) -> Iterator[tuple[str, Floats]]:
    """The vectors of a .npz file: an array for each key, or an array of keys and a matrix."""
    arrays = _npz_arrays(data)
    first = [entry for entry in (next(arrays, None) for _ in range(3)) if entry]
    entries: Iterator[tuple[str, NDArray[Any]]] = (x for part in (first, arrays) for x in part)
    if len(first) == 2 and any(array.dtype.kind in "SU" for _, array in first):
        keys, values = sorted((array for _, array in first), key=lambda a: a.dtype.kind not in "SU")
        if keys.shape != values.shape[:1] or values.ndim < 2:
            raise InputError(f"there are {keys.size} keys for an array of shape {values.shape}")
        entries = zip(_strings(keys), values, strict=True)
    for key, array in entries:
        with naming(f"key {quoted(key)}"):
            if len(key.encode().split()) != 1 or len(key) > MAX_KEY_BYTES or key != key.strip():
                raise InputError(f"a key must be one word of at most {MAX_KEY_BYTES} bytes")
            yield key, _as_vector(array)


def _as_vector(array: NDArray[Any], dtype: type | None = None) -> Floats:
    if array.dtype.kind not in "fiu":
        raise InputError(f"expected numbers, found an array of {array.dtype}")
    if array.size and array.shape[-1:] != (array.size,):
        raise InputError(
            f"expected a vector, found a matrix of shape {array.shape} (features?); "
            "only a single row counts as a vector"
        )
    check_dimension(array.size)
    is_double = array.dtype.kind == "f" and array.itemsize > 4
    with np.errstate(over="ignore", invalid="ignore"):
        vector: Floats = array.reshape(-1).astype(
            dtype or (np.float64 if is_double else np.float32)
        )
    if not np.isfinite(vector).all():
        raise InputError("a value is not finite (NaN, infinity, or too large for its precision)")
    return vector


def _compressed_row(reader: Reader) -> Floats:
    from kaldiio.matio import read_matrix_or_vector

    tag, header = reader.word() + b" ", reader.take(16)
    rows, columns = struct.unpack("<8xii", header)
    if tag not in _COMPRESSED_BYTES or rows != 1:
        raise InputError(f"expected a vector, found a matrix of {rows} rows (features?)")
    body = reader.take(columns * _COMPRESSED_BYTES[tag])
    with np.errstate(all="ignore"):
        return read_matrix_or_vector(io.BytesIO(BINARY_MARK + tag + header + body))


def _read_npy(take: Callable[[int], bytes]) -> NDArray[Any]:
    """`take(n)` gives the next n bytes, or fewer at the end."""
    mark = take(8)
    if mark[:6] != _NPY_MARK:
        raise InputError(f"this is no NumPy array. A torch.save file is a pickle, {_NO_PICKLES}")
    size = take(2 if mark[6:7] == b"\1" else 4)
    shape, order, dtype = _npy_header(size + take(min(int.from_bytes(size, "little"), 1 << 14)))
    data = take(due := math.prod(shape) * dtype.itemsize)
    if len(data) < due:
        raise InputError(f"truncated: {due} bytes of values are due, but {len(data)} are left")
    return np.frombuffer(data, dtype).reshape(shape, order=order)


@lru_cache(maxsize=16)
def _npy_header(header: bytes) -> tuple[tuple[int, ...], Any, "np.dtype[Any]"]:
    npy = np.lib.format
    read = npy.read_array_header_1_0 if header[2:3] == b"{" else npy.read_array_header_2_0
    try:
        shape, by_column, dtype = read(io.BytesIO(header))
    except Exception:  # evaluating a damaged literal fails in many ways
        raise InputError("the header of the NumPy array is damaged") from None
    if dtype.hasobject:
        raise InputError(f"the array holds objects, so it is a pickle, {_NO_PICKLES}")
    sound = len(shape) < 9 and all(0 < size < 2**31 for size in shape) and math.prod(shape) < 2**40
    if not (sound and dtype.kind in "fiuSU" and dtype.itemsize):
        raise InputError(f"expected numbers, found an array of {dtype} with shape {shape}")
    return shape, "F" if by_column else "C", dtype


def _npz_arrays(data: Buffer) -> Iterator[tuple[str, NDArray[Any]]]:
    import zipfile

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for member in archive.infolist():
                key = member.filename.removesuffix(".npy")
                with naming(f"key {quoted(key)}"), archive.open(member) as file:
                    array = _read_npy(file.read)
                yield key, array
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each way of packing has errors of its own
        raise InputError(f"the .npz file is damaged: {error}") from None


def _strings(keys: NDArray[Any]) -> list[str]:
    try:
        width, code = keys.itemsize, {"<": "utf-32-le", ">": "utf-32-be"}.get(keys.dtype.str[0])
        return [key.decode(code or "utf-8").rstrip("\0") for key in keys.view(f"V{width}").tolist()]
    except UnicodeDecodeError:
        raise InputError("the keys are not Unicode text") from None
