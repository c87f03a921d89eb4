"""Walk the entries of a table, whether it is an archive or a script, whatever it holds."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import TypeVar

import numpy as np

from kaldi_mplda.errors import InputError, naming, quoted, warn
from kaldi_mplda.kaldi.objects import Reader
from kaldi_mplda.kaldi.overwrites import reading
from kaldi_mplda.kaldi.specifiers import Rspecifier
from kaldi_mplda.kaldi.streams import Buffer, files_read, read_bytes, split_offset
from kaldi_mplda.kaldi.text import decode, decode_key, read_file

Value = TypeVar("Value")

_SCRIPT_LINE = re.compile(rb"\s*\S+\s[^\n\0]*\S:\d+\s")
_RANGE = re.compile(r"(.*)\[(?:(\d{1,9}):(\d{1,9})|:)\]")


def load(source: Rspecifier) -> Buffer:
    """The bytes of the archive or script itself."""
    return read_file(source.stream)


def entries(
    source: Rspecifier, data: Buffer, read: Callable[[Reader], Value], start: int = 0
) -> Iterator[tuple[str, Value]]:
    """Yield each key with what `read` makes of its object. `data` comes from `load`, and an
    archive is walked from the byte `start`."""
    if source.is_script:
        return _script_entries(source, data, read)
    reader = Reader(data, start)
    hint = ". It looks like a script; read it with 'scp:'" * bool(_SCRIPT_LINE.match(data[:8192]))
    return archive_entries(source, reader.word, lambda: read(reader.begin_object()), hint)


def archive_entries(
    source: Rspecifier, next_key: Callable[[], bytes], read: Callable[[], Value], hint: str = ""
) -> Iterator[tuple[str, Value]]:
    """Walk an archive of anything, in a buffer or in a stream.

    Args:
        next_key: takes a key and the space after it; empty at the end.
        read: takes the object that follows.
        hint: added to a complaint about the first entry.
    """
    seen: set[str] = set()
    while word := next_key():
        try:
            key, value = decode_key(word), read()
        except InputError as error:
            problem = f"key {quoted(word)}: {error}{'' if seen else hint}"
            return _fail_or_warn(source, problem, "reading stops here")
        if key in seen:
            raise InputError(f"{source.name}: {duplicate_key(key)}")
        seen.add(key)
        yield key, value


def duplicate_key(key: str) -> InputError:
    return InputError(f"duplicate key {quoted(key)}; each key may appear only once")


def parse_script(data: Buffer, *, of_inputs: bool = True) -> dict[str, str]:
    """Map each key of an scp file to the rest of its line. Blank lines are passed over.

    From now on the command will not write over the files listed, if they are its inputs.
    """
    script: dict[str, str] = {}
    number = 0
    try:
        for number, line in enumerate(bytes(data).splitlines(), 1):  # noqa: B007
            if not (words := line.split(None, 1)):
                continue
            if len(words) == 1:
                raise InputError(f"expected a key and a file name, found {quoted(line)}")
            if words[1].startswith((b"\0B", b"[ ")) and not words[1].rstrip().endswith(b"|"):
                raise InputError("this is an archive; read it with 'ark:', not 'scp:'")
            if (key := decode_key(words[0])) in script:
                raise duplicate_key(key)
            script[key] = decode(words[1].rstrip())
    except InputError as error:
        raise InputError(f"line {number}: {error}") from None
    if of_inputs:
        reading(file for name in script.values() for file in files_read(_split_range(name)[0]))
    return script


def _script_entries(
    source: Rspecifier, data: Buffer, read: Callable[[Reader], Value]
) -> Iterator[tuple[str, Value]]:
    with naming(source.name):
        script = parse_script(data)
    # The cache is bounded because each mapped file holds a descriptor.
    contents = lru_cache(maxsize=256)(read_bytes)
    for key, target in script.items():
        try:
            name, span = _split_range(target)
            path, offset = split_offset(name)
            value = read(Reader(contents(path), offset).begin_object())
            yield key, _select(value, *span) if span else value
        except InputError as error:
            _fail_or_warn(source, f"key {quoted(key)} ({quoted(target)}): {error}", "skipped")


def _fail_or_warn(source: Rspecifier, problem: str, consequence: str) -> None:
    if not source.permissive:
        raise InputError(f"{source.name}: {problem}") from None
    warn(f"{source.name}: {problem}; {consequence} because of the 'p' flag")


def _split_range(target: str) -> tuple[str, tuple[int, int] | None]:
    if not (target.endswith("]") and (match := _RANGE.fullmatch(target))):
        return target, None
    return match[1], (int(match[2]), int(match[3])) if match[2] else None


def _select(value: Value, first: int, last: int) -> Value:
    """Apply a range, which in Kaldi includes its end."""
    if not isinstance(value, np.ndarray) or not first <= last < len(value):
        raise InputError(f"the range [{first}:{last}] does not fit the object")
    return value[first : last + 1]  # type: ignore[return-value]
