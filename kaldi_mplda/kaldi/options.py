"""Kaldi's command line: `--name=value` before the positionals, `--config`, and the help text."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile, takewhile
from typing import Any

from kaldi_mplda.errors import InputError, naming, quoted
from kaldi_mplda.kaldi.text import decode, read_file

_OPTION = re.compile("--.")
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_KIND_NAMES = {bool: "bool", int: "int", float: "float", str: "string"}


@dataclass(frozen=True)
class Option:
    """One option. `default` is a value, or a bare type for an option that is None until given.

    `--help` lists the `advanced` options, which few users need, after the others.
    """

    name: str
    default: bool | int | float | str | type
    help: str
    choices: Sequence[str] = ()
    minimum: float = -math.inf
    maximum: float = math.inf
    advanced: bool = False

    @property
    def kind(self) -> type:
        return self.default if isinstance(self.default, type) else type(self.default)

    @property
    def initial(self) -> Any:
        return None if isinstance(self.default, type) else self.default

    def convert(self, text: str | None) -> Any:
        """Turn what followed `=` (None if there was no `=`) into the option's value."""
        if self.kind is bool:
            if text is not None and text.lower() not in _BOOLEANS:
                raise InputError(f"expected true or false, not {quoted(text)}")
            return text is None or _BOOLEANS[text.lower()]
        if text is None:
            raise InputError(f"a value is needed, written as --{self.name}=VALUE")
        if self.choices:
            if text.lower() not in self.choices:
                raise InputError(f"expected {' or '.join(self.choices)}, not {quoted(text)}")
            return text.lower()
        if self.kind is str:
            return text or self.initial
        return self._number(text)

    def _number(self, text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not math.isfinite(value) or (self.kind is int and not value.is_integer()):
            wanted = "a whole number" if self.kind is int else "a number such as 0.5"
            raise InputError(f"expected {wanted}, not {quoted(text)}")
        if value < self.minimum:
            raise InputError(f"the least allowed is {self.minimum:g}, not {text}")
        if value > self.maximum:
            raise InputError(f"the most allowed is {self.maximum:g}, not {text}")
        return self.kind(text if text.isdecimal() else value)

    def describe(self) -> str:
        if self.initial is None:
            default = '""' if self.kind is str else "unset"
        else:
            default = f'"{self.initial}"' if self.kind is str else str(self.initial).lower()
        kind = _KIND_NAMES[self.kind]
        return f"  --{self.name:<25} : {self.help} ({kind}, default = {default})"


TRIAL_COLUMNS = Option(
    "trial-columns",
    str,
    "Columns of the trial list, if they are ambiguous: such as label,enroll,test; - skips one",
    advanced=True,
)
SCORE_COLUMNS = Option(
    "score-columns",
    str,
    "Columns of the score files, if they are ambiguous: such as enroll,test,-,score",
    advanced=True,
)
STANDARD_OPTIONS = (
    Option("config", str, "File of options, one --name=value a line; may be repeated"),
    Option("help", False, "Print this text"),
    Option("num-threads", 0, "Threads to use; 0 is every CPU granted", minimum=0, maximum=1024),
    Option("print-args", True, "Echo the command line to stderr"),
    Option("verbose", 0, "Higher values log more"),
    Option("version", False, "Print the version"),
)


def parse(argv: Sequence[str], options: Sequence[Option]) -> tuple[dict[str, Any], list[str]]:
    """Return each option's value, under its name with underscores, and the positionals."""
    known = {option.name: option for option in (*options, *STANDARD_OPTIONS)}
    count = next((i for i, word in enumerate(argv) if not _OPTION.match(word)), len(argv))
    given = [_setting(word, known) for word in argv[:count]]
    values = {name: option.initial for name, option in known.items()}
    for name, path in given:
        if name == "config" and path:
            values.update(_read_config(path, known))
    values.update(given)
    positionals = list(argv[count:])
    if "--" in positionals:
        positionals.remove("--")
    return {name.replace("-", "_"): value for name, value in values.items()}, positionals


def late_options(argv: Sequence[str]) -> list[str]:
    """The options that follow a positional. After a bare `--`, any word is a positional."""
    rest = takewhile("--".__ne__, dropwhile(_OPTION.match, argv))
    return list(filter(_OPTION.match, rest))


def _setting(word: str, known: dict[str, Option]) -> tuple[str, Any]:
    written, equals, text = word[2:].partition("=")
    name = written.strip().lower().replace("_", "-")
    if name not in known:
        raise InputError(f"unknown option {quoted('--' + written)}; --help lists the options")
    with naming(f"--{name}"):
        return name, known[name].convert(text.strip() if equals else None)


def _read_config(path: str, known: dict[str, Option]) -> list[tuple[str, Any]]:
    settings = []
    for number, line in enumerate(bytes(read_file(path)).splitlines(), 1):
        with naming(f"{path}: line {number}"):
            if word := decode(line.partition(b"#")[0]).strip():
                if not word.startswith("--"):
                    raise InputError(f"expected --name=value, not {quoted(word)}")
                settings.append(_setting(word, known))
    return settings


def describe(options: Sequence[Option]) -> str:
    """The option lists that close a Kaldi program's help."""
    sections = {
        "Options:": [option for option in options if not option.advanced],
        "Advanced options:": [option for option in options if option.advanced],
        "Standard options:": list(STANDARD_OPTIONS),
    }
    return "\n\n".join(
        "\n".join([title, *(option.describe() for option in sorted(group, key=lambda o: o.name))])
        for title, group in sections.items()
        if group
    )
