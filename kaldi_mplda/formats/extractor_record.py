"""Which extractor made a table of vectors.

An archive has no room for that, so `FILE.extractor` beside it holds the extractor's identity and
a fingerprint of the archive. Once another program has written over the archive, the record no
longer fits, and is ignored. A script has the extractor of the archives that it points into.
"""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

from kaldi_mplda.errors import naming
from kaldi_mplda.kaldi.streams import write_files
from kaldi_mplda.utterances import common_extractor

_SUFFIX = ".extractor"
_HEAD_BYTES = 1 << 16
_ARCHIVE_OF_LINE = re.compile(rb"^[ \t]*\S+[ \t]+([^\n\0]*):\d+[ \t\r]*$", re.M)


def record_extractor(archive: str, extractor: str) -> None:
    """Write the record of a finished archive, unless that went to a pipe or a device."""
    if os.path.isfile(archive) and not re.match(r"-$|/dev/(std|fd/)|/proc/", archive):
        path = os.path.realpath(archive)
        write_files({path + _SUFFIX: f"{extractor} {_fingerprint(path)}\n".encode()})


def table_extractor(path: str) -> str | None:
    """The extractor of the archive or script at `path`, if it is known."""
    if not os.path.isfile(path):
        return None
    # Only a script whose first archive has a record is worth reading a second time.
    first = _ARCHIVE_OF_LINE.match(_head(path).lstrip())
    if not (first and _recorded(os.fsdecode(first[1]))):
        return _recorded(path)
    archives = sorted(set(_ARCHIVE_OF_LINE.findall(Path(path).read_bytes())))
    with naming(path):
        return common_extractor(*(_recorded(os.fsdecode(archive)) for archive in archives))


def _recorded(archive: str) -> str | None:
    with suppress(OSError, ValueError):
        path = os.path.realpath(archive)
        extractor, fingerprint = Path(path + _SUFFIX).read_text("ascii").split()
        if os.path.isfile(path) and fingerprint == _fingerprint(path):
            return extractor
    return None


def _fingerprint(path: str) -> str:
    return f"{os.path.getsize(path)}-{hashlib.sha256(_head(path)).hexdigest()[:16]}"


def _head(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(_HEAD_BYTES)
