"""The one exception and the one warning that bad input gives, and how messages are worded."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice


class InputError(ValueError):
    """Input that cannot be used. The message says where, why and, if known, the remedy."""


class DataWarning(UserWarning):
    """Input that is usable, but that the user should know something about."""


def warn(message: str) -> None:
    """Issue a `DataWarning`. Commands print it as a Kaldi WARNING line."""
    warnings.warn(message, DataWarning, stacklevel=2)


@contextmanager
def naming(source: str) -> Iterator[None]:
    """Put the name of a file or key in front of any `InputError` raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


class OutOfMemory(MemoryError):
    """A `MemoryError` whose message says what was being done, and what would help."""


@contextmanager
def memory_for(doing: str, remedy: str) -> Iterator[None]:
    """Explain a `MemoryError` raised inside, unless a block further in has done so."""
    try:
        yield
    except OutOfMemory:
        raise
    except MemoryError as error:
        detail = f" ({error})" if str(error) else ""
        advice = f"{remedy}, or give the job more memory"
        raise OutOfMemory(f"out of memory while {doing}{detail}; {advice}") from error


def quoted(text: str | bytes) -> str:
    """Show a piece of the user's input in a message: short, on one line, and escaped."""
    head = text[:80].decode(errors="replace") if isinstance(text, bytes) else text[:80]
    return repr(head) + ("..." if len(text) > 80 else "")


def examples(keys: Sequence[str]) -> str:
    """Show the first few of many offending keys."""
    return ", ".join(map(quoted, keys[:3])) + (", ..." if len(keys) > 3 else "")


def missing_keys(missing: Sequence[str], present: Iterable[str]) -> str:
    """Show the first keys that a table lacks beside one that it has, so that a mismatch shows:
    `'a/1.wav', 'a/2.wav' (it has keys such as 'a-1')`. `present` is the table's keys."""
    from difflib import get_close_matches

    sample = [key[:100] for key in islice(present, 1000)]
    closest = get_close_matches(missing[0][:100], sample, n=1, cutoff=0)
    held = f"it has keys such as {quoted(closest[0])}" if closest else "it is empty"
    return f"{examples(missing)} ({held})"
