"""The `ark:` and `scp:` names of tables."""

from dataclasses import dataclass
from shlex import quote

from kaldi_mplda.errors import InputError
from kaldi_mplda.kaldi.streams import display_name, is_table

# Tables are read whole and looked up by hash, so only `p` changes what we do.
_READ_FLAGS = {"t", "b", "p", "np", "s", "ns", "cs", "ncs", "o", "no", "bg"}
_WRITE_FLAGS = {"t", "b", "f", "nf", "p"}
# A file with one of these endings holds the audio or the vector of one utterance, with no key.
_ONE_UTTERANCE = (
    *(".wav", ".flac", ".sph", ".mp3", ".ogg", ".opus", ".m4a", ".aif", ".aiff", ".au", ".gsm"),
    *(".npy", ".vec"),
)


@dataclass(frozen=True)
class Rspecifier:
    stream: str
    is_script: bool
    permissive: bool

    @property
    def name(self) -> str:
        return display_name(self.stream)


@dataclass(frozen=True)
class Wspecifier:
    """Where the archive goes and, if asked for, its script. With `scp:` alone there is no
    archive: the script exists already, and names a file for each key."""

    archive: str | None
    script: str | None
    binary: bool
    flush: bool
    permissive: bool


def parse_rspecifier(text: str) -> Rspecifier:
    if text.startswith("npz:") or (text.lower().endswith(".npz") and not is_table(text)):
        return Rspecifier(text.removeprefix("npz:"), is_script=False, permissive=False)
    kinds, flags, stream = _split(text, _READ_FLAGS)
    if len(kinds) > 1:
        raise InputError(f"{text}: a table is read as either ark: or scp:, not both")
    return Rspecifier(stream, kinds == ["scp"], _last(flags, "p", "np"))


def parse_wspecifier(text: str) -> Wspecifier:
    kinds, flags, stream = _split(text, _WRITE_FLAGS)
    archive, script = (stream, None) if kinds == ["ark"] else (None, stream)
    if len(kinds) > 1:
        archive, comma, script = stream.partition(",")
        if kinds != ["ark", "scp"] or not comma:
            raise InputError(f"{text}: to write both files, use ark,scp:FILE.ark,FILE.scp")
    binary = not _last(flags, "t", "b")
    return Wspecifier(archive, script, binary, _last(flags, "f", "nf"), "p" in flags)


def _split(text: str, allowed: set[str]) -> tuple[list[str], list[str], str]:
    prefix, colon, stream = text.partition(":")
    words = [word.strip() for word in prefix.split(",")]
    kinds = [word for word in words if word in ("ark", "scp")]
    if not colon or not kinds:
        raise InputError(
            f"{text} is not a table: it lacks 'ark:' or 'scp:'. "
            f"{_advice(text, allowed is _READ_FLAGS)}, or check the order of the arguments"
        )
    if unknown := [word for word in words if word not in allowed and word not in kinds]:
        raise InputError(f"{text}: unknown flag {unknown[0]!r} before the colon")
    return kinds, words, stream.strip()


def _advice(name: str, is_read: bool) -> str:
    """What to write in place of a bare file name."""
    if not is_read:
        return f"Write 'ark,t:{name}' for text or 'ark:{name}' for binary"
    if name.lower().endswith(_ONE_UTTERANCE):
        pipe = f"scp:echo utt1 {quote(name)} |"
        return f'Write "{pipe}" for this one file, or list files as "key path" in an scp'
    if name.endswith(".scp"):
        return f"Write 'scp:{name}'"
    if name.endswith(".ark"):
        return f"Write 'ark:{name}'"
    return f"Write 'ark:{name}' for keys with their values, or 'scp:{name}' for keys with files"


def _last(flags: list[str], on: str, off: str) -> bool:
    return [flag for flag in flags if flag in (on, off)][-1:] == [on]
