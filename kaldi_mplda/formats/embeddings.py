"""One embedding as any toolkit saves it: Kaldi's vector or matrix, `.npy`, `.npz`, or plain text.

NumPy parses only the header of its files, which is a literal. The values are taken as plain
numbers, after their size is checked against the bytes that are there. Nothing is ever unpickled.
"""

import io
import math
import re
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
from kaldi_mplda.kaldi.text import number, without_mark
from kaldi_mplda.limits import MAX_KEY_BYTES, check_dimension

ZIP_MARK = b"PK\x03\x04"

_NPY_MARK = b"\x93NUMPY"
_PLAIN_TEXT = re.compile(rb"(\xef\xbb\xbf)?\s*(#.*\s+)*([-+.\d]|nan|inf)")
# Kaldi's compressed matrices take this many bytes for each column, and for each value.
_COMPRESSED_BYTES = {b"CM ": (8, 1), b"CM2 ": (0, 2), b"CM3 ": (0, 1)}
# Toolkits embed up to ten crops of an utterance. Features have 100 rows for each second.
_MOST_CROPS = 16
_NARROWEST_CROP = 8  # A matrix with fewer columns is pitch or some other track, and no embedding.
_NO_PICKLES = "which could run code if it were loaded; save plain arrays with numpy.save or kaldiio"


def read_embedding(reader: Reader) -> Floats:
    """A finite (D,) vector, in single precision unless it is binary doubles.

    A matrix of a few rows holds an embedding for each crop of the utterance, and gives their mean.
    """
    return _as_vector(*_read_array(reader, np.float32))


def read_single_vector(reader: Reader) -> Floats:
    """As `read_embedding`, but text is read in double precision, and several rows are refused."""
    return _as_vector(*_read_array(reader, np.float64), most_rows=1)


def _read_array(reader: Reader, text_type: type) -> tuple[NDArray[Any], type | None]:
    """The array that comes next, and the precision to give it if it is text."""
    start = reader.peek(6)
    if reader.binary and start[1:2] == b"M":
        return _compressed(reader) if start[:1] == b"C" else reader.matrix(), None
    if reader.binary:
        return reader.vector(), None
    if start.startswith(b"NPY"):  # kaldiio puts the width of a size, and a size, before the file.
        reader.take(reader.take(4)[3])
    if start.startswith((_NPY_MARK, b"NPY")):
        return _read_npy(reader.take), None
    if start.startswith(ZIP_MARK):
        if len(arrays := dict(_npz_arrays(reader.data))) != 1:
            raise InputError(f"expected one array in the .npz file, found {len(arrays)}")
        return arrays.popitem()[1], None
    if start.startswith((b"PKL", b"\x80")):
        raise InputError(f"this is a pickle, {_NO_PICKLES}")
    if reader.position == 0 and _PLAIN_TEXT.match(reader.data):
        return _plain_text(bytes(without_mark(reader.data))), text_type
    return reader.matrix(), text_type


def _plain_text(data: bytes) -> Floats:
    """A whole file as `numpy.savetxt` writes it, which for a vector is one number a line."""
    lines = [line.partition(b"#")[0].strip() for line in data.splitlines()]
    # A comma in a number that has no point is a decimal comma, which `number` refuses.
    rows = [line.replace(b",", b" " if b"." in line else b",").split() for line in lines if line]
    if len({len(row) for row in rows}) > 1:
        raise InputError("the lines hold different counts of numbers")
    values = np.array([[number(word) for word in row] for row in rows])
    return values.T if values.shape[-1] == 1 else values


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


def _as_vector(
    array: NDArray[Any], dtype: type | None = None, most_rows: int = _MOST_CROPS
) -> Floats:
    if array.dtype.kind not in "fiu":
        raise InputError(f"expected numbers, found an array of {array.dtype}")
    n_rows, dimension = math.prod(array.shape[:-1]), math.prod(array.shape[-1:])
    are_crops = n_rows <= most_rows and dimension >= max(_NARROWEST_CROP, n_rows + 1)
    if not array.ndim or (n_rows > 1 and not are_crops):
        raise _not_a_vector(array.shape)
    check_dimension(dimension)
    is_double = array.dtype.kind == "f" and array.itemsize > 4
    rows = array.reshape(n_rows, dimension)
    with np.errstate(over="ignore", invalid="ignore"):
        pooled = rows.mean(axis=0, dtype=float) if n_rows > 1 else rows[0]
        vector: Floats = pooled.astype(dtype or (np.float64 if is_double else np.float32))
    if not np.isfinite(vector).all():
        raise InputError("a value is not finite (NaN, infinity, or too large for its precision)")
    return vector


def _not_a_vector(shape: tuple[int, ...]) -> InputError:
    return InputError(
        f"expected a vector, found a matrix of shape {shape} (features?); "
        f"only an utterance's embedding may have several rows, for at most {_MOST_CROPS} crops"
    )


def _compressed(reader: Reader) -> Floats:
    from kaldiio.matio import read_matrix_or_vector

    tag, header = reader.word() + b" ", reader.take(16)
    rows, columns = struct.unpack("<8xii", header)
    if tag not in _COMPRESSED_BYTES or not 1 <= rows <= _MOST_CROPS:
        raise _not_a_vector((rows, columns))
    column_bytes, value_bytes = _COMPRESSED_BYTES[tag]
    body = reader.take(columns * (column_bytes + rows * value_bytes))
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
    except Exception:  # Evaluating a damaged literal fails in many ways.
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
    except Exception as error:  # Each way of packing has errors of its own.
        raise InputError(f"the .npz file is damaged: {error}") from None


def _strings(keys: NDArray[Any]) -> list[str]:
    try:
        width, code = keys.itemsize, {"<": "utf-32-le", ">": "utf-32-be"}.get(keys.dtype.str[0])
        return [key.decode(code or "utf-8").rstrip("\0") for key in keys.view(f"V{width}").tolist()]
    except UnicodeDecodeError:
        raise InputError("the keys are not Unicode text") from None
