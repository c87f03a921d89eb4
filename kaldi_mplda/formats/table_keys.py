"""Any label or file name as a key of a Kaldi table."""

import hashlib
import os
import re

from kaldi_mplda.limits import MAX_KEY_BYTES

_LONGEST_NAME = (MAX_KEY_BYTES - 20) // 4  # This is in characters; a key adds a number to it.
_JOINERS = "\u200c\u200d"  # They are not printable, but some scripts need them.


def table_key(label: object) -> str:
    """A label as a Kaldi key. What a key cannot hold is escaped as in a URL: `Given%20Family`."""

    def escaped(match: re.Match[str]) -> str:
        if match[0] in _JOINERS or (match[0] not in " %[" and match[0].isprintable()):
            return match[0]
        return "".join(f"%{byte:02X}" for byte in match[0].encode(errors="surrogatepass"))

    text = os.fsdecode(label) if isinstance(label, bytes) else str(label)
    name = re.sub(r"%(?=[0-9A-F]{2})|^\[|[^!-~]", escaped, text)
    if not 0 < len(name) <= _LONGEST_NAME:
        return f"{name[:100]}%-{hashlib.sha256(name.encode()).hexdigest()[:32]}"
    return name
