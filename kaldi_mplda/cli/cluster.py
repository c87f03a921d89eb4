"""ivector-mplda-cluster"""

from contextlib import ExitStack
from types import SimpleNamespace
from typing import TYPE_CHECKING

from kaldi_mplda.cli.common import RECORDING_OPTIONS, table_options
from kaldi_mplda.cli.program import Program, log
from kaldi_mplda.errors import InputError, naming, quoted
from kaldi_mplda.kaldi.options import Option
from kaldi_mplda.kaldi.streams import display_name, open_output

if TYPE_CHECKING:
    from kaldi_mplda import MixturePlda
    from kaldi_mplda.formats.joins import Grouping, Table
    from kaldi_mplda.kaldi.segments import Segment


def cluster(options: SimpleNamespace, model: str, rspecifier: str, wspecifier: str) -> None:
    from kaldi_mplda import MixturePlda
    from kaldi_mplda.formats.joins import read_usable_vectors
    from kaldi_mplda.formats.rttm import rttm_text
    from kaldi_mplda.kaldi.segments import read_segments
    from kaldi_mplda.kaldi.writers import open_table

    _check(options)
    with ExitStack() as stack:
        rttm = stack.enter_context(open_output(options.rttm)) if options.rttm else None
        table = stack.enter_context(open_table(wspecifier))
        mplda, vectors = MixturePlda.load(model), read_usable_vectors(rspecifier)
        segments = read_segments(options.segments) if options.segments else {}
        if options.reco2utt or options.segments:
            labels = _by_recording(options, mplda, vectors, _recordings(options, vectors, segments))
        else:
            labels = _whole_table(options, mplda, vectors)
        if rttm:
            with naming(display_name(options.segments)):
                rttm.write(rttm_text(segments, labels, options.rttm_channel).encode())
            rttm.flush()  # a full disk must show before the labels are put in place
        for key, label in labels.items():
            table.write_bytes(key, f"{label}\n".encode())


def _check(options: SimpleNamespace) -> None:
    if [options.threshold, options.num_speakers, options.reco2num_spk].count(None) < 2:
        raise InputError("give one of --threshold, --num-speakers and --reco2num-spk")
    if options.rttm and not options.segments:
        raise InputError("--rttm needs --segments, for the times")
    by_recording = options.reco2utt or options.segments
    if not by_recording and (options.reco2num_spk or options.target_energy is not None):
        raise InputError("--reco2num-spk and --target-energy need --reco2utt or --segments")
    if options.prefix.split() != [options.prefix]:
        raise InputError(f"--prefix: a speaker's name is one word, unlike {quoted(options.prefix)}")


def _whole_table(
    options: SimpleNamespace, mplda: "MixturePlda", vectors: "Table"
) -> dict[str, str]:
    from kaldi_mplda.cli.inputs import model_tables, scoring_arguments
    from kaldi_mplda.formats.joins import join_tables

    utterances = join_tables(vectors, model_tables(options, "", mplda.backend))
    arguments = scoring_arguments(options, mplda.backend)
    numbers = mplda.cluster(
        utterances, threshold=options.threshold, num_speakers=options.num_speakers, **arguments
    )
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
        grouping = Grouping.read(options.reco2utt, vectors, complete=True)
        grouping.check_disjoint("recordings")
        if options.rttm:
            _check_recordings(grouping, [vectors.keys[row] for row in grouping.rows], segments)
        return grouping
    keys = dict[str, list[str]]()
    for key, segment in segments.items():
        keys.setdefault(segment.recording, []).append(key)
    name = display_name(options.segments)
    return Grouping(name, WordTable.from_lists(keys), vectors, complete=True)


def _check_recordings(
    grouping: "Grouping", keys: list[str], segments: dict[str, "Segment"]
) -> None:
    """Speakers are numbered within a group, so each recording of the RTTM has to be one."""
    groups = dict[str, int]()
    for key, group in zip(keys, grouping.labels.tolist(), strict=True):
        if key in segments and groups.setdefault(segments[key].recording, group) != group:
            raise InputError(
                f"{grouping.name}: it splits the recording {quoted(segments[key].recording)} of "
                "--segments; leave out --reco2utt, which the RTTM does not need"
            )


def _by_recording(
    options: SimpleNamespace, mplda: "MixturePlda", vectors: "Table", grouping: "Grouping"
) -> dict[str, str]:
    """As in Kaldi, a recording's speakers are numbered from 1."""
    from kaldi_mplda.cli.inputs import Recordings
    from kaldi_mplda.formats.joins import read_column
    from kaldi_mplda.speakers.clustering import diarize

    recordings, names = Recordings(options, mplda.backend, vectors, grouping), grouping.names
    counts = dict.fromkeys(names, options.num_speakers)
    if options.reco2num_spk:
        counts = dict(zip(names, read_column("counts", options.reco2num_spk, names), strict=True))
    labels, n_speakers = dict[str, str](), 0
    for _, keys, numbers in recordings.map(
        lambda name, some: diarize(recordings.scorer, some, options.threshold, counts[name])
    ):
        labels.update(zip(keys, map(str, (numbers + 1).tolist()), strict=True))
        n_speakers += numbers.max() + 1
    log.info("Found %d speakers in %d recordings.", n_speakers, len(names))
    return labels


PROGRAM = Program(
    "ivector-mplda-cluster",
    """
Find the speakers among vectors, and write each one's speaker, as in utt2spk. It finds their number
itself unless that or a threshold is given. With --reco2utt or --segments it works recording by
recording, for diarization. The model may be builtin:cosine.
""",
    "<mplda> <ivector-rspecifier> <utt2spk-wspecifier>",
    "ivector-mplda-cluster --utt2snr=ark:test/utt2snr mplda ark:test/ivector.ark ark,t:utt2spk",
    (
        *RECORDING_OPTIONS,
        *table_options("", "originals"),
        Option("threshold", float, "Merge clusters while their mean score is at least this"),
        Option("num-speakers", int, "Merge until there are this many speakers", minimum=1),
        Option("reco2utt", str, "Rspecifier of each recording's segments"),
        Option("reco2num-spk", str, "Rspecifier of each recording's number of speakers"),
        Option("segments", str, "Kaldi's segments file: each segment's recording and times"),
        Option("rttm", str, "Write who spoke when to this file"),
        Option("rttm-channel", 0, "The RTTM's channel column, as in make_rttm.py", minimum=0),
        Option("prefix", "cluster", "What the speakers' names start with", advanced=True),
    ),
    cluster,
)
main = PROGRAM.main
