"""Stage 0 of the SRE12 recipe: turn NIST's lists into the papers' training sets and trials."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

from data_dir import GENDERS, Trial, can_evaluate, find_files
from experiment import (
    OPTIONS,
    Protocol,
    Utterance,
    find_noises,
    noisy_copies,
    write_experiment,
    write_noises,
)
from nist_lists import (
    KeyTrial,
    Side,
    read_channel_types,
    read_file_maps,
    read_key,
    read_speaker_tables,
)
from sphere_files import Audio, locate

from kaldi_mplda.cli.program import Program, log
from kaldi_mplda.errors import InputError, examples, naming, quoted, warn
from kaldi_mplda.kaldi.archive import load, parse_script
from kaldi_mplda.kaldi.options import Option
from kaldi_mplda.kaldi.specifiers import parse_rspecifier
from kaldi_mplda.kaldi.tables import read_tokens

_CORPORA = ("sre06", "sre08", "sre10", "sre12")
_UBM_CORPORA = ("sre06", "sre08")
# Conditions 1 and 3 test on interviews, and the others on calls.
_CONDITIONS = {"mic": (1, 3), "tel": (2, 4, 5)}
_LISTS = {  # Each option is mapped to the names that its list may have.
    "key": ("NIST_SRE12_core_trial_key.v1.csv", "NIST_SRE12_core_trial_key.csv"),
    "file-map": ("NIST_SRE12_target_speaker_2_files_map.v2.1.txt",),
    "speaker-table": ("NIST_SRE12_target_speaker_speakertable.v2.csv",),
    "late-file-map": ("NIST_SRE12_evaluation_release_target_speaker_2_files_map.v3.txt",),
    "late-speaker-table": ("NIST_SRE12_evaluation_release_target_speaker_speakertable.v3.csv",),
}


@dataclass(frozen=True)
class Session:
    """An enrolment side of a target speaker."""

    utterance: Utterance
    side: Side
    kind: str

    @property
    def may_train(self) -> bool:
        return self.side.corpus != "sre12" and _is_full(self.side)


def find_lists(options: SimpleNamespace) -> dict[str, Path]:
    present = {p.name.lower(): p for p in find_files(Path(options.sre12), (".csv", ".txt"))}
    lists = {}
    for option, names in _LISTS.items():
        found = [present[name.lower()] for name in names if name.lower() in present]
        if given := getattr(options, option.replace("-", "_")):
            lists[option] = Path(given)
        elif found:
            lists[option] = found[0]
        elif not option.startswith("late-"):
            raise InputError(f"{names[0]} is not below {options.sre12}; name it with --{option}")
    return lists


def usable_sides(sides: Collection[Side]) -> list[Side]:
    """Drop 10-second and summed-channel sides, but leave every speaker at least one."""
    full = sorted(filter(_is_full, sides))
    return full or [min(sides, key=lambda side: (side.is_summed, side))]


def make_protocol(
    kind: str,
    sessions: Mapping[str, Sequence[Session]],
    trials: Mapping[str, Sequence[KeyTrial]],
    audio: Mapping[Side, Audio],
    snrs: str,
) -> Protocol:
    """For calls, train on all the originals and on noisy copies of the telephone ones. For
    interviews, train on microphone speech and its copies only."""
    pool = [
        session
        for own in sessions.values()
        for session in own
        if session.may_train and kind in ("tel", session.kind)
    ]
    counts = Counter(session.utterance.speaker for session in pool)
    pool = [session for session in pool if counts[session.utterance.speaker] >= 2]
    train = [session.utterance for session in pool]
    train += noisy_copies((each.utterance for each in pool if each.kind == kind), "train", snrs)

    enroll = []
    for model in {trial.model for listed in trials.values() for trial in listed}:
        matching = [session for session in sessions[model] if session.kind == kind]
        enroll += [session.utterance for session in matching or sessions[model]]
    tests = {trial.test for listed in trials.values() for trial in listed}
    return Protocol(
        train,
        enroll + noisy_copies(enroll, "train", snrs),
        [Utterance(s.name, s.name, audio[s].source, audio[s].channel) for s in tests],
        {name: list(map(_as_trial, listed)) for name, listed in trials.items()},
    )


def read_ubm_data(folder: Path) -> dict[Utterance, str]:
    """The utterances of a Kaldi data folder, each with its gender."""
    if (folder / "segments").exists():
        raise InputError(f"--ubm-data: {folder} has segments; give whole recordings")
    script = load(parse_rspecifier(f"scp:{folder / 'wav.scp'}"))
    with naming(str(folder / "wav.scp")):
        sources = parse_script(script)
    genders = read_tokens(f"ark:{folder / 'spk2gender'}")
    utterances = {}
    for key, speaker in read_tokens(f"ark:{folder / 'utt2spk'}").items():
        gender = GENDERS.get(genders.get(speaker, "").lower())
        if key not in sources or not gender:
            lack = "line in wav.scp" if gender else "m or f in spk2gender"
            raise InputError(f"{folder}: utterance {quoted(key)} has no {lack}")
        utterances[Utterance(f"ubm-{key}", f"ubm-{speaker}", sources[key])] = gender
    return utterances


def select_conditions(
    group: str, kind: str, key: Sequence[KeyTrial], wanted: Collection[int]
) -> dict[str, list[KeyTrial]]:
    """The trials of each wanted condition that tests on this kind of speech."""
    conditions = {}
    for number in sorted(set(_CONDITIONS[kind]).intersection(wanted)):
        trials = [trial for trial in key if number in trial.conditions]
        if can_evaluate(map(_as_trial, trials)):
            conditions[f"cc{number}"] = trials
        else:
            warn(f"{group}, condition {number}: no targets or no non-targets; it is left out")
    return conditions


def prepare(options: SimpleNamespace, noise: str, data: str) -> None:
    lists = find_lists(options)
    genders = read_speaker_tables(path for name, path in lists.items() if name.endswith("table"))
    listed = read_file_maps((path for name, path in lists.items() if name.endswith("map")), genders)
    wanted = [int(word) for word in options.conditions.split()]
    key = list(read_key(lists["key"], wanted))
    if unknown := sorted({trial.model for trial in key} - listed.keys()):
        raise InputError(
            f"{lists['key']}: {len(unknown)} models are in no file map: {examples(unknown)}; "
            "name the lists of late additions with --late-file-map and --late-speaker-table"
        )
    types = read_channel_types(Path(options.channel_types)) if options.channel_types else {}
    more_speech = read_ubm_data(Path(options.ubm_data)) if options.ubm_data else {}
    write_noises(Path(data), "train", find_noises(Path(noise)))
    roots = {corpus: Path(getattr(options, corpus)) for corpus in _CORPORA}

    for group in options.genders.split():
        sides = {
            speaker: usable_sides(own)
            for speaker, own in listed.items()
            if group in (genders[speaker], "pooled")
        }
        trials = [trial for trial in key if trial.model in sides]
        enrolled = (side for own in sides.values() for side in own)
        audio = locate({*enrolled, *(trial.test for trial in trials)}, roots)
        sessions = {
            speaker: [_session(speaker, side, audio[side], types) for side in own]
            for speaker, own in sides.items()
        }
        _report_kinds(group, [each for own in sessions.values() for each in own], audio, types)
        protocols = {
            kind: make_protocol(kind, sessions, conditions, audio, options.snrs)
            for kind in _CONDITIONS
            if (conditions := select_conditions(group, kind, trials, wanted))
        }
        if not protocols:
            raise InputError(f"{lists['key']} has no {group} trials to evaluate; see --genders")
        ubm = [
            session.utterance
            for own in sessions.values()
            for session in own
            if session.may_train and session.side.corpus in _UBM_CORPORA
        ]
        ubm += [each for each, gender in more_speech.items() if group in (gender, "pooled")]
        if not ubm:
            raise InputError(f"no {group} speech from SRE06 or SRE08 for the UBM; see --ubm-data")
        write_experiment(Path(data, group), ubm, protocols)


def _report_kinds(
    group: str, sessions: Sequence[Session], audio: Mapping[Side, Audio], types: Collection[str]
) -> None:
    counts = Counter(session.kind for session in sessions)
    log.info("%s: %d telephone and %d microphone sides", group, counts["tel"], counts["mic"])
    sides = (session.side for session in sessions if session.side.name not in types)
    if guessed := [side.name for side in sides if side.corpus == "sre08" and audio[side].is_guess]:
        warn(
            f"{group}: no list below --sre08 says how {len(guessed)} sides were recorded, so those "
            f"with two channels count as calls: {examples(guessed)}. Put the discs' docs and keys "
            "there, or give --channel-types"
        )


def _is_full(side: Side) -> bool:
    return not (side.is_summed or side.is_ten_seconds)


def _as_trial(trial: KeyTrial) -> Trial:
    return Trial(trial.model, trial.test.name, trial.label)


def _session(speaker: str, side: Side, audio: Audio, types: Mapping[str, str]) -> Session:
    key = f"{speaker}-{side.corpus}-{side.name}"
    utterance = Utterance(key, speaker, audio.source, audio.channel)
    return Session(utterance, side, types.get(side.name, audio.kind))


if __name__ == "__main__":
    Program(
        "prepare_sre12.py",
        "Write the lists of recordings, noisy copies and trials of the SRE12 recipe.",
        "<noise-dir> <data-dir>",
        "prepare_sre12.py --sre06=SRE06 --sre08=SRE08 --sre10=SRE10 --sre12=SRE12 noise data",
        [
            *OPTIONS,
            *(Option(corpus, corpus.upper(), "The corpus's folder") for corpus in _CORPORA),
            *(Option(name, str, f"In place of {files[0]}") for name, files in _LISTS.items()),
            Option("conditions", "3 4 5", "Common conditions, separated by spaces"),
            Option("channel-types", str, "Lines of '<file name>:<side> tel|mic'"),
            Option("ubm-data", str, "A Kaldi data folder of more speech for the UBM"),
        ],
        prepare,
    ).main()
