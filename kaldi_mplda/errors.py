"""The one exception and the one warning that bad input gives."""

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
