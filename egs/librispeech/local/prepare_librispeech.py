"""Stage 0 of the LibriSpeech recipe: choose the recordings and make the trials."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace

from data_dir import GENDERS, Trial, can_evaluate, find_files, read_lines
from experiment import (
    OPTIONS,
    Protocol,
    Utterance,
    find_noises,
    noisy_copies,
    write_experiment,
    write_noises,
)

from kaldi_mplda.cli.program import Program
from kaldi_mplda.errors import InputError, examples, quoted
from kaldi_mplda.kaldi.options import Option

# Each speaker's utterances, chapter by chapter.
Speakers = Mapping[str, Sequence[Sequence[Utterance]]]


def read_genders(path: Path) -> dict[str, str]:
    if not path.is_file():
        raise InputError(f"{path} is missing; --corpus is the folder named LibriSpeech")
    genders = {}
    for number, line in read_lines(path):
        if not line.startswith(";"):
            speaker, sex, *_ = (field.strip().lower() for field in f"{line}|".split("|"))
            if sex not in GENDERS:
                raise InputError(f"{path}: line {number}: expected 'ID | M or F | ...'")
            genders[speaker] = GENDERS[sex]
    return genders


def read_subsets(corpus: Path, names: str, option: str) -> Speakers:
    chapters: dict[str, dict[str, dict[str, Utterance]]] = defaultdict(lambda: defaultdict(dict))
    for name in names.replace(",", " ").split():
        if not (paths := find_files(corpus / name, (".flac", ".wav"))):
            present = ", ".join(sorted(path.name for path in corpus.iterdir() if path.is_dir()))
            raise InputError(f"{option}: there is no audio in {corpus / name}; found: {present}")
        for path in paths:
            parts = path.stem.split("-")
            if len(parts) != 3 or not all(map(str.isdecimal, parts)):
                raise InputError(f"{path} is not named <speaker>-<chapter>-<number>")
            chapters[parts[0]][parts[1]][path.stem] = Utterance(path.stem, parts[0], str(path))
    return {
        speaker: [list(own[chapter].values()) for chapter in sorted(own)]
        for speaker, own in sorted(chapters.items())
    }


def spread(chapters: Sequence[Sequence[Utterance]], count: int) -> list[Utterance]:
    """At most `count` utterances, evenly spaced through the chapters."""
    utterances = [each for chapter in chapters for each in chapter]
    count = min(count, len(utterances))
    return [utterances[i * len(utterances) // count] for i in range(count)]


def make_trials(
    models: Sequence[str], tests: Sequence[Utterance], genders: Mapping[str, str]
) -> list[Trial]:
    """Every model against every test of its gender, labelled as in SRE12."""
    kinds = dict.fromkeys(models, "known_nontarget")
    return [
        Trial(
            model,
            test.key,
            "target" if test.speaker == model else kinds.get(test.speaker, "unknown_nontarget"),
        )
        for model in models
        for test in tests
        if genders[test.speaker] == genders[model]
    ]


def make_protocol(
    options: SimpleNamespace,
    train: list[Utterance],
    evaluation: Speakers,
    genders: Mapping[str, str],
) -> Protocol:
    """The first chapter enrols and the others test. A speaker with one is only an impostor."""
    enroll, clean = [], []
    for chapters in evaluation.values():
        if len(chapters) > 1:
            enroll += spread(chapters[:1], options.enroll_utts)
        clean += spread(chapters[1:] or chapters, options.max_utts)
    noisy = noisy_copies(clean, "test", options.snrs)
    models = sorted({each.speaker for each in enroll})
    return Protocol(
        train + noisy_copies(train, "train", options.snrs),
        enroll + noisy_copies(enroll, "train", options.snrs),
        clean + noisy,
        {
            "clean": make_trials(models, clean, genders),
            "noisy": make_trials(models, noisy, genders),
        },
    )


def prepare(options: SimpleNamespace, corpus: str, noise: str, data: str) -> None:
    table = Path(corpus, "SPEAKERS.TXT")
    genders = read_genders(table)
    training = read_subsets(Path(corpus), options.train_sets, "--train-sets")
    evaluation = read_subsets(Path(corpus), options.eval_sets, "--eval-sets")
    if unlisted := [speaker for speaker in (*training, *evaluation) if speaker not in genders]:
        raise InputError(f"{table} lacks the speakers {examples(unlisted)}")
    if both := sorted(training.keys() & evaluation.keys()):
        raise InputError(f"--train-sets and --eval-sets share the speakers {examples(both)}")
    if len(noises := find_noises(Path(noise))) < 2:
        raise InputError(f"{noise} has one recording; training and test each need their own")
    write_noises(Path(data), "train", noises[::2])
    write_noises(Path(data), "test", noises[1::2])

    for group in options.genders.split():
        chosen = {speaker for speaker, gender in genders.items() if group in (gender, "pooled")}
        train = [
            each
            for speaker, chapters in training.items()
            if speaker in chosen
            for each in spread(chapters, options.max_utts)
        ]
        tested = {speaker: own for speaker, own in evaluation.items() if speaker in chosen}
        protocol = make_protocol(options, train, tested, genders)
        if not can_evaluate(protocol.conditions["clean"]):
            raise InputError(
                f"{quoted(options.eval_sets)} gives no {group} trials: that takes two speakers "
                "of one gender, one of them with two chapters"
            )
        write_experiment(Path(data, group), train, {"read": protocol})


if __name__ == "__main__":
    Program(
        "prepare_librispeech.py",
        "Write the lists of recordings, noisy copies and trials of the LibriSpeech recipe.",
        "<corpus-dir> <noise-dir> <data-dir>",
        "prepare_librispeech.py --train-sets=train-clean-100 LibriSpeech musan/noise data",
        [
            *OPTIONS,
            Option("train-sets", "train-clean-100 train-clean-360", "Training subsets"),
            Option("eval-sets", "dev-clean test-clean", "Enrolment and test subsets"),
            Option("max-utts", 30, "Most training or test utterances a speaker", minimum=1),
            Option("enroll-utts", 3, "Most enrolment utterances a speaker", minimum=1),
        ],
        prepare,
    ).main()
