"""ivector-mplda-cluster"""

from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from kaldi_mplda.cli.common import RECORDING_OPTIONS, table_options
from kaldi_mplda.cli.program import Program, log
from kaldi_mplda.errors import InputError, missing_keys, quoted
from kaldi_mplda.kaldi.options import Option
from kaldi_mplda.kaldi.streams import display_name, open_output

if TYPE_CHECKING:
    from kaldi_mplda import Diarization, MixturePlda
    from kaldi_mplda.formats.joins import Grouping, Table
    from kaldi_mplda.kaldi.segments import Segment

# Each of the options on the left needs one of those on the right.
_NEEDS = (
    ("rttm", "segments"),
    ("reco2num-spk target-energy enroll link", "reco2utt segments"),
    ("enroll-spk2utt enroll-utt2snr enroll-utt2dur enroll-utt2uniq enroll-posteriors", "enroll"),
    ("match-threshold", "enroll link"),
)
_COUNT_OPTIONS = "threshold", "num_speakers", "min_speakers", "max_speakers"


def cluster(options: SimpleNamespace, model: str, rspecifier: str, wspecifier: str) -> None:
    from kaldi_mplda import MixturePlda
    from kaldi_mplda.formats.joins import read_usable_vectors
    from kaldi_mplda.kaldi.segments import read_segments
    from kaldi_mplda.kaldi.writers import open_table

    _check(options)
    with ExitStack() as stack:
        rttm = stack.enter_context(open_output(options.rttm)) if options.rttm else None
        table = stack.enter_context(open_table(wspecifier))
        mplda, vectors = MixturePlda.load(model), read_usable_vectors(rspecifier)
        segments = read_segments(options.segments) if options.segments else {}
        if options.reco2utt or options.segments:
            keys, found = _by_recording(options, mplda, vectors, segments)
            labels = dict(zip(keys, map(str, found.speakers), strict=True))
        else:
            labels = _whole_table(options, mplda, vectors)
        if rttm:
            rttm.write(found.rttm(options.rttm_channel).encode())
            rttm.flush()  # A full disk must show before the labels are put in place.
        for key, label in labels.items():
            table.write_bytes(key, f"{label}\n".encode())


def _check(options: SimpleNamespace) -> None:
    if [options.threshold, options.num_speakers, options.reco2num_spk].count(None) < 2:
        raise InputError("give one of --threshold, --num-speakers and --reco2num-spk")
    given = {
        name.replace("_", "-")
        for name, value in vars(options).items()
        if value is not None and value is not False
    }
    for names, needed in _NEEDS:
        if (asked := given.intersection(names.split())) and given.isdisjoint(needed.split()):
            raise InputError(f"--{min(asked)} needs --{needed.replace(' ', ' or --')}")
    if options.prefix.split() != [options.prefix]:
        raise InputError(f"--prefix: a speaker's name is one word, unlike {quoted(options.prefix)}")


def _whole_table(
    options: SimpleNamespace, mplda: "MixturePlda", vectors: "Table"
) -> dict[str, str]:
    from kaldi_mplda.cli.inputs import model_tables, scoring_arguments
    from kaldi_mplda.formats.joins import join_tables

    utterances = join_tables(vectors, model_tables(options, "", mplda.backend))
    arguments = scoring_arguments(options, mplda.backend)
    arguments |= {name: getattr(options, name) for name in _COUNT_OPTIONS}
    numbers = mplda.cluster(utterances, **arguments)
    count = int(numbers.max()) + 1
    log.info("Found %d speakers among %d vectors.", count, len(numbers))
    names = [f"{options.prefix}{number:0{len(str(count))}}" for number in range(1, count + 1)]
    return dict(zip(vectors.keys, map(names.__getitem__, numbers.tolist()), strict=True))


def _recordings(
    options: SimpleNamespace, vectors: "Table", segments: dict[str, "Segment"]
) -> "Grouping":
    from kaldi_mplda.formats.joins import Grouping
    from kaldi_mplda.kaldi.side_tables import WordTable

    if options.reco2utt:
        grouping = Grouping.read(options.reco2utt, vectors)
        grouping.check_disjoint("recordings")
        return grouping
    keys = dict[str, list[str]]()
    for key, segment in segments.items():
        keys.setdefault(segment.recording, []).append(key)
    name = display_name(options.segments)
    return Grouping(name, WordTable.from_lists(keys), vectors, complete=False)


def _by_recording(
    options: SimpleNamespace, mplda: "MixturePlda", vectors: "Table", segments: dict[str, "Segment"]
) -> tuple[list[str], "Diarization"]:
    """The keys of the windows that have vectors, and who speaks in them."""
    from kaldi_mplda.cli.inputs import model_tables, scoring_arguments
    from kaldi_mplda.formats.joins import join_tables, read_column

    grouping = _recordings(options, vectors, segments)
    keys, names = [vectors.keys[row] for row in grouping.rows.tolist()], grouping.names
    groups = [names[number] for number in grouping.labels.tolist()]
    timed = _timed_segments(options, keys, groups, segments)
    windows = join_tables(vectors, model_tables(options, "", mplda.backend), grouping.rows)
    arguments = scoring_arguments(options, mplda.backend) | _enrolment(options, mplda)
    for name in (*_COUNT_OPTIONS, "link", "match_threshold", "target_energy"):
        arguments[name] = getattr(options, name)
    if options.reco2num_spk:
        counts = read_column("counts", options.reco2num_spk, names)
        arguments["num_speakers"] = dict(zip(names, counts, strict=True))
    # One line of reco2utt may join several recordings, which then count as its channels.
    tracks = dict[tuple[str, int], int]()
    channels = [tracks.setdefault((s.recording, s.channel or 0), len(tracks)) for s in timed]
    times: Any = [(segment.start, segment.end) for segment in timed] or None
    found = mplda.diarize(windows, times, recordings=groups, channels=channels or 0, **arguments)
    people = set(found.speakers if options.link else zip(groups, found.speakers, strict=True))
    log.info("Found %d speakers in %d recordings.", len(people), len(names))
    return keys, replace(
        found, recordings=[s.recording for s in timed], channels=[s.channel or 0 for s in timed]
    )


def _timed_segments(
    options: SimpleNamespace, keys: list[str], groups: list[str], segments: dict[str, "Segment"]
) -> list["Segment"]:
    """The segment of each key. If some times are unknown, there are none, and no RTTM either."""
    name = display_name(options.segments or "")
    if missing := [key for key in keys if key not in segments]:
        problem = f"no times for {missing_keys(missing, segments)}"
    elif unended := [key for key in keys if segments[key].end is None]:
        problem = f"{quoted(unended[0])} ends at -1, but an RTTM needs its end"
    else:
        timed, owners = [segments[key] for key in keys], dict[str, str]()
        for segment, group in zip(timed, groups, strict=True):
            if options.rttm and owners.setdefault(segment.recording, group) != group:
                raise InputError(
                    f"--reco2utt splits the recording {quoted(segment.recording)} of {name}; "
                    "leave it out, since the RTTM does not need it"
                )
        return timed
    if options.rttm:
        raise InputError(f"{name}: {problem}")
    return []


def _enrolment(options: SimpleNamespace, mplda: "MixturePlda") -> dict[str, Any]:
    from kaldi_mplda.cli.inputs import model_tables
    from kaldi_mplda.formats.joins import Grouping, join_tables, read_usable_vectors

    if not options.enroll:
        return {}
    vectors = read_usable_vectors(options.enroll)
    tables = model_tables(options, "enroll-", mplda.backend)
    if not options.enroll_spk2utt:
        return {"enroll": join_tables(vectors, tables)}
    people = Grouping.read(options.enroll_spk2utt, vectors)
    return {
        "enroll": join_tables(vectors, tables, people.rows, people),
        "enroll_speakers": [people.names[number] for number in people.labels.tolist()],
    }


PROGRAM = Program(
    "ivector-mplda-cluster",
    """
Find the speakers among vectors, and write each one's speaker, as in utt2spk. It finds their number
itself unless that or a threshold is given. With --segments or --reco2utt it finds who spoke when
in each recording, from a vector for each window of speech. The model may be builtin:cosine.
""",
    "<mplda> <ivector-rspecifier> <utt2spk-wspecifier>",
    "ivector-mplda-cluster --utt2snr=ark:test/utt2snr mplda ark:test/ivector.ark ark,t:utt2spk",
    (
        *RECORDING_OPTIONS,
        *table_options("", "originals"),
        Option("threshold", float, "Merge clusters while their mean score is at least this"),
        Option("num-speakers", int, "The number of speakers, if it is known", minimum=1),
        Option("min-speakers", int, "The least number of speakers", minimum=1),
        Option("max-speakers", int, "The greatest number of speakers", minimum=1),
        Option("reco2utt", str, "Rspecifier of each recording's segments"),
        Option("reco2num-spk", str, "Rspecifier of each recording's number of speakers"),
        Option("segments", str, "Kaldi's segments file: each segment's recording and times"),
        Option("rttm", str, "Write who spoke when to this file"),
        Option("rttm-channel", 1, "The RTTM's first channel; make_rttm.py has 0", minimum=0),
        Option(
            "enroll",
            str,
            "Rspecifier of known people's vectors; a speaker who matches one takes that name",
        ),
        Option("enroll-spk2utt", str, "Rspecifier of the utterances of each known person"),
        *table_options("enroll-", "snr", "durations", "originals", "posteriors"),
        Option("link", False, "Give a person one label in all the recordings"),
        Option(
            "match-threshold",
            float,
            "The cosine above which two speakers are one person. Unset, the data choose",
            minimum=-1,
            maximum=1,
            advanced=True,
        ),
        Option("prefix", "cluster", "What the speakers' names start with", advanced=True),
    ),
    cluster,
)
main = PROGRAM.main
