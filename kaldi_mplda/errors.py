"""The one exception and the one warning that bad input gives."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager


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
