"""Look recordings up by key, as a corpus of noise is used."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

from kaldi_mplda.kaldi.streams import is_table
from kaldi_mplda.kaldi.wave import Recording
from kaldi_mplda.kaldi.wave_tables import WaveEntry, map_recordings, single_entry, wave_entries

Value = TypeVar("Value")


def look_up_recordings(name: str, read: Callable[[str, Recording], Value]) -> Mapping[str, Value]:
    """Map keys to `read(key, recording)`. `name` is a table, or one file, whose key is "noise".

    A script's files are read at each look-up, so it may list more audio than memory holds.
    """
    if not is_table(name):
        return {"noise": single_entry("noise", name).apply(read)}
    entries = wave_entries(name)
    if not isinstance(entries, list):
        with map_recordings(read, entries) as values:
            return {key: value for key, value in values if value is not None}
    # Under 'p' the keys are those that can be read, and only reading them tells.
    doubtful = [entry for entry in entries if entry.permissive]
    with map_recordings(lambda _, audio: sum(map(len, audio.pieces)), doubtful) as lengths:
        unreadable = {key for key, length in lengths if length is None}
    return _OnDemand({entry.key: entry for entry in entries if entry.key not in unreadable}, read)


@dataclass(frozen=True)
class _OnDemand(Mapping[str, Value]):
    entries: dict[str, WaveEntry]
    read: Callable[[str, Recording], Value]

    def __getitem__(self, key: str) -> Value:
        return self.entries[key].apply(self.read)

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)
