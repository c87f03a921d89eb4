"""Check a user's own vectors, and lay them out as the back-end stages expect."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

from data_dir import GENDERS, Trial, can_evaluate, write_folder, write_table, write_trials

from kaldi_mplda.cli.program import Program, log
from kaldi_mplda.errors import InputError, examples, quoted, warn
from kaldi_mplda.formats import trials as trial_lists
from kaldi_mplda.kaldi.options import Option
from kaldi_mplda.kaldi.tables import read_floats, read_tokens
from kaldi_mplda.kaldi.vectors import VectorTable, read_vectors
from kaldi_mplda.kaldi.writers import open_table

_VECTOR_FILES = ("ivector.scp", "xvector.scp", "ivector.ark", "xvector.ark")
_LABELS = {
    trial_lists.TARGET: "target",
    trial_lists.NONTARGET: "nontarget",
    trial_lists.KNOWN_NONTARGET: "known_nontarget",
    trial_lists.UNKNOWN_NONTARGET: "unknown_nontarget",
}


@dataclass(frozen=True)
class Folder:
    """A data folder. `utt2spk` has only the utterances with a vector."""

    path: Path
    vectors: VectorTable
    utt2spk: Mapping[str, str]
    utt2snr: Mapping[str, float]
    utt2dur: Mapping[str, float]
    utt2uniq: Mapping[str, str]
    spk2gender: Mapping[str, str]

    @classmethod
    def read(cls, path: Path) -> "Folder":
        def optional(name: str) -> dict[str, str]:
            return read_tokens(f"ark:{path / name}") if (path / name).exists() else {}

        found = [path / name for name in _VECTOR_FILES if (path / name).exists()]
        if not found:
            raise InputError(f"{path} holds none of {', '.join(_VECTOR_FILES)}")
        if len({file.stem for file in found}) > 1:
            raise InputError(f"{path} holds both i-vectors and x-vectors; keep one kind")
        if not (path / "utt2snr").exists():
            raise InputError(f"{path} has no utt2snr; utils/compute_snr.sh writes it")
        vectors = read_vectors(f"{found[0].suffix[1:]}:{found[0]}")
        listed = read_tokens(f"ark:{path / 'utt2spk'}")
        utt2spk = {key: speaker for key, speaker in listed.items() if key in vectors.rows}
        if not utt2spk:
            raise InputError(f"no utterance of {path / 'utt2spk'} has a vector in {found[0]}")
        if lacking := [key for key in listed if key not in utt2spk]:
            warn(f"{found[0]}: no vector for {len(lacking)} utterances: {examples(lacking)}")
        genders = {}
        for speaker, word in optional("spk2gender").items():
            if word.lower() not in GENDERS:
                raise InputError(f"{path / 'spk2gender'}: {quoted(speaker)} is not m or f")
            genders[speaker] = GENDERS[word.lower()]
        snr = read_floats(f"ark:{path / 'utt2snr'}")
        durations = read_floats(f"ark:{path / 'utt2dur'}") if (path / "utt2dur").exists() else {}
        return cls(path, vectors, utt2spk, snr, durations, optional("utt2uniq"), genders)

    def speakers_of(self, gender: str) -> set[str]:
        speakers = set(self.utt2spk.values())
        if gender == "pooled":
            return speakers
        if lacking := sorted(speakers - self.spk2gender.keys()):
            raise InputError(f"{self.path / 'spk2gender'} lacks {examples(lacking)}")
        return {speaker for speaker in speakers if self.spk2gender[speaker] == gender}

    def utterances_of(self, speakers: Collection[str]) -> list[str]:
        return [key for key, speaker in self.utt2spk.items() if speaker in speakers]

    def as_single_utterances(self) -> "Folder":
        """The same folder with each utterance as a speaker, for trials that name utterances."""
        known = self.spk2gender
        genders = {key: known[spk] for key, spk in self.utt2spk.items() if spk in known}
        return replace(self, utt2spk={key: key for key in self.utt2spk}, spk2gender=genders)

    def write(self, target: Path, keys: Collection[str]) -> None:
        write_folder(target, {key: self.utt2spk[key] for key in keys}, self.utt2uniq)
        for name, values in {"utt2snr": self.utt2snr, "utt2dur": self.utt2dur}.items():
            write_table(target / name, {key: values[key] for key in keys if key in values})
        with open_table(f"ark,scp:{target}/ivector.ark,{target}/ivector.scp") as table:
            for key in sorted(keys):
                table.write_array(key, self.vectors.values[self.vectors.rows[key]])


def read_conditions(folder: Path) -> dict[str, list[Trial]]:
    """`trials` is the condition "all", and `trials_<name>` the condition <name>."""
    conditions = {}
    for path in sorted(folder.glob("trials*")):
        if not (match := re.fullmatch(r"trials(?:_([-\w]+))?", path.name, re.ASCII)):
            warn(f"{path} is not named trials or trials_<name>, and is left out")
            continue
        if (name := match[1] or "all") in conditions:
            raise InputError(f"{path} and trials would both be the condition 'all'; rename one")
        conditions[name] = [
            Trial(enroll, test, _LABELS[label])
            for block in trial_lists.read_trials(str(path), need_labels=True)
            if block.labels is not None
            for enroll, test, label in zip(block.enroll, block.test, block.labels, strict=True)
        ]
    if not conditions:
        raise InputError(f"{folder} has no labelled list named trials or trials_<name>")
    return conditions


def import_vectors(options: SimpleNamespace, source: str, work_dir: str, target: str) -> None:
    train, enroll, test = (Folder.read(Path(source, part)) for part in ("train", "enroll", "test"))
    if len({folder.vectors.values.shape[1] for folder in (train, enroll, test)}) > 1:
        sizes = (f"{f.vectors.values.shape[1]} in {f.vectors.name}" for f in (train, enroll, test))
        raise InputError(f"the vectors differ in dimension: {', '.join(sizes)}")
    conditions = read_conditions(test.path)
    models = {trial.enroll for trials in conditions.values() for trial in trials}
    if models.isdisjoint(enroll.utt2spk.values()):
        enroll = enroll.as_single_utterances()
    tested = {trial.test for trials in conditions.values() for trial in trials}
    for folder, lacking in (
        (enroll, sorted(models - enroll.speakers_of("pooled"))),
        (test, sorted(tested - test.utt2spk.keys())),
    ):
        if lacking:
            raise InputError(
                f"{folder.path}: no vector for {len(lacking)} keys of the trials: "
                f"{examples(lacking)}"
            )

    genders = options.genders.split()
    if genders != ["pooled"] and not (train.spk2gender and enroll.spk2gender):
        if len(genders) == 1:
            raise InputError(f"--genders {genders[0]} needs spk2gender in train and in enroll")
        log.info("train or enroll has no spk2gender, so one system serves both genders")
        genders = ["pooled"]
    os.chdir(work_dir)  # The new scp files name their archives from this folder.
    done = [_write(Path(target, gender), train, enroll, test, conditions) for gender in genders]
    if not any(done):
        raise InputError(f"{test.path}: no list has both target and non-target trials")


def _write(
    target: Path, train: Folder, enroll: Folder, test: Folder, lists: Mapping[str, list[Trial]]
) -> bool:
    gender, conditions = target.name, {}
    models = enroll.speakers_of(gender)
    for name, trials in lists.items():
        if can_evaluate(kept := [trial for trial in trials if trial.enroll in models]):
            conditions[name] = kept
        else:
            warn(f"{gender}, {name}: there are no targets or no non-targets; it is left out")
    if not conditions:
        return False
    if len(speakers := train.speakers_of(gender)) < 2:
        raise InputError(f"{train.path} has fewer than two {gender} speakers")
    tested = {trial.test for trials in conditions.values() for trial in trials}
    folder = target / "protocols" / "own"
    train.write(folder / "train", train.utterances_of(speakers))
    enroll.write(folder / "enroll", enroll.utterances_of(models))
    test.write(folder / "test", tested)
    write_trials(folder / "test", conditions, {key: test.utt2spk[key] for key in tested})
    return True


if __name__ == "__main__":
    Program(
        "import_vectors.py",
        "Copy the data folders train, enroll and test, with their vectors and trials, into a\n"
        "recipe's working folder. <data-dir> is relative to that folder.",
        "<vectors-dir> <work-dir> <data-dir>",
        "import_vectors.py my_vectors . exp/backend/data",
        [Option("genders", "male female", "The groups that get a system each, or pooled")],
        import_vectors,
    ).main()
