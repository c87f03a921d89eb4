"""What stage 0 of a recipe writes for each gender, and the later stages read.

data/noise/<name>.scp               a set of noise recordings
data/<gender>/clean                 every original recording: source.scp, utt2channel
data/<gender>/mixes, mix/           each noise set and SNR, and the utterances that get it
data/<gender>/all                   the originals and their noisy copies
data/<gender>/ubm                   what trains the UBM and the extractor
data/<gender>/protocols/<name>/     train, enroll and test; test holds trials_<condition>
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from data_dir import Trial, find_files, write_folder, write_lines, write_table, write_trials

from kaldi_mplda.cli.program import log
from kaldi_mplda.errors import InputError, naming
from kaldi_mplda.formats.wave import open_recording
from kaldi_mplda.kaldi.options import Option

OPTIONS = [
    Option("genders", "male female", "The groups that get a system each, or pooled"),
    Option("snrs", "6 15", "SNRs of the noisy copies in dB, separated by spaces"),
]


@dataclass(frozen=True)
class Utterance:
    """One channel of `source`, a file or a pipe. A noisy copy also names its noise set and SNR."""

    original: str
    speaker: str
    source: str
    channel: int = 0
    noise: str = ""
    snr: str = ""

    @property
    def suffix(self) -> str:
        return f"-snr{self.snr}" if self.noise else ""

    @property
    def key(self) -> str:
        return self.original + self.suffix


@dataclass(frozen=True)
class Protocol:
    """One training of the back ends, and the conditions that it is tested on."""

    train: Sequence[Utterance]
    enroll: Sequence[Utterance]
    test: Sequence[Utterance]
    conditions: Mapping[str, Sequence[Trial]]


def noisy_copies(originals: Iterable[Utterance], noise: str, snrs: str) -> list[Utterance]:
    return [replace(each, noise=noise, snr=snr) for each in originals for snr in snrs.split()]


def find_noises(folder: Path) -> list[Path]:
    """The noise recordings below a folder, each checked to be audio."""
    paths = find_files(folder, (".wav", ".flac", ".ogg", ".sph"))
    if not paths:
        raise InputError(f"there is no WAV, FLAC, Ogg or SPHERE noise below {folder}")
    for path in paths:
        with naming(str(path)), open_recording(str(path)) as audio:
            if not len(next(audio.pieces, ())):
                raise InputError("the noise has no samples")
    return paths


def write_noises(data: Path, name: str, paths: Sequence[Path]) -> None:
    stems = (re.sub(r"[^-\w]", "_", path.stem, flags=re.ASCII) for path in paths)
    keys = (f"{number:05d}-{stem}" for number, stem in enumerate(stems))
    write_table(data / "noise" / f"{name}.scp", dict(zip(keys, paths, strict=True)))


def write_experiment(
    folder: Path, ubm: Sequence[Utterance], protocols: Mapping[str, Protocol]
) -> None:
    everything = list(ubm)
    _write_set(folder / "ubm", ubm)
    for name, protocol in protocols.items():
        if len({each.speaker for each in protocol.train}) < 2:
            raise InputError(f"{folder.name}, {name}: there are fewer than two training speakers")
        for part in ("train", "enroll", "test"):
            _write_set(folder / "protocols" / name / part, getattr(protocol, part))
            everything += getattr(protocol, part)
        speakers = {each.key: each.speaker for each in protocol.test}
        write_trials(folder / "protocols" / name / "test", protocol.conditions, speakers)

    originals = {each.original: replace(each, noise="", snr="") for each in everything}
    _write_set(folder / "all", [*everything, *originals.values()])
    _write_set(folder / "clean", list(originals.values()))
    write_table(folder / "clean/source.scp", {key: each.source for key, each in originals.items()})
    write_table(folder / "clean/utt2channel", {k: each.channel for k, each in originals.items()})

    mixes = defaultdict(set)
    for each in everything:
        if each.noise:
            mixes[each.noise, each.snr, each.suffix].add(each.original)
    write_lines(folder / "mixes", map(" ".join, sorted(mixes)))
    for (noise, _, suffix), keys in mixes.items():
        write_lines(folder / "mix" / f"{noise}{suffix}", sorted(keys))
    copies = sum(map(len, mixes.values()))
    log.info("%s: %d recordings and %d noisy copies", folder, len(originals), copies)


def _write_set(folder: Path, utterances: Sequence[Utterance]) -> None:
    speakers = {each.key: each.speaker for each in utterances}
    write_folder(folder, speakers, {each.key: each.original for each in utterances})
