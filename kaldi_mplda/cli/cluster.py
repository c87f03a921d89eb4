"""ivector-mplda-cluster"""

from types import SimpleNamespace
from typing import TYPE_CHECKING

from kaldi_mplda.cli.common import RECORDING_OPTIONS, table_options
from kaldi_mplda.cli.program import Program, log
from kaldi_mplda.errors import InputError, missing_keys, naming, quoted
from kaldi_mplda.kaldi.options import Option
from kaldi_mplda.kaldi.streams import open_output

if TYPE_CHECKING:
    from kaldi_mplda import MixturePlda
    from kaldi_mplda.kaldi.joins import Table


def cluster(options: SimpleNamespace, model: str, rspecifier: str, wspecifier: str) -> None:
    from contextlib import ExitStack

    from kaldi_mplda import MixturePlda
    from kaldi_mplda.kaldi.joins import read_usable_vectors
    from kaldi_mplda.kaldi.writers import open_table

    by_recording = options.reco2utt or options.segments
    if (
        sum(x is not None for x in (options.threshold, options.num_speakers, options.reco2num_spk))
        > 1
    ):
        raise InputError("give one of --threshold, --num-speakers and --reco2num-spk")
    if options.rttm and not options.segments:
        raise InputError("--rttm needs --segments, for the times")
    if not by_recording and (options.reco2num_spk or options.target_energy is not None):
        raise InputError("--reco2num-spk and --target-energy need --reco2utt or --segments")
    with ExitStack() as stack:
        table = stack.enter_context(open_table(wspecifier))
        rttm = options.rttm and stack.enter_context(open_output(options.rttm))
        mplda, vectors = MixturePlda.load(model), read_usable_vectors(rspecifier)
        labels, turns = (_recordings if by_recording else _whole_table)(options, mplda, vectors)
        for key, label in labels.items():
            table.write_bytes(key, f"{label}\n".encode())
        if rttm:
            rttm.write("".join(turns).encode())
            rttm.flush()  # a full disk must show before the labels are put in place


def _whole_table(
    options: SimpleNamespace, mplda: "MixturePlda", vectors: "Table"
) -> tuple[dict[str, str], list[str]]:
    from kaldi_mplda.cli.inputs import model_tables, scoring_arguments
    from kaldi_mplda.kaldi.joins import join_tables

    utterances = join_tables(vectors, model_tables(options, "", mplda.backend))
    arguments = scoring_arguments(options, mplda.backend)
    numbers = mplda.cluster(
        utterances, threshold=options.threshold, num_speakers=options.num_speakers, **arguments
    )
    count = int(numbers.max()) + 1
    log.info("Found %d speakers among %d vectors.", count, len(numbers))
    names = [f"{options.prefix}{number:0{len(str(count))}}" for number in range(1, count + 1)]
    return dict(zip(vectors.keys, map(names.__getitem__, numbers.tolist()), strict=True)), []


def _recordings(
    options: SimpleNamespace, mplda: "MixturePlda", vectors: "Table"
) -> tuple[dict[str, str], list[str]]:
    """As in Kaldi, a recording's speakers are numbered from 1."""
    import numpy as np

    from kaldi_mplda.cli.inputs import Recordings
    from kaldi_mplda.inference.clustering import diarize
    from kaldi_mplda.kaldi.joins import Grouping, read_column
    from kaldi_mplda.kaldi.rttm import rttm_lines
    from kaldi_mplda.kaldi.segments import read_segments
    from kaldi_mplda.kaldi.side_tables import WordTable

    segments, own = (
        read_segments(options.segments) if options.segments else {},
        dict[str, list[str]](),
    )
    for key, segment in segments.items():
        own.setdefault(segment.recording, []).append(key)
    source = options.reco2utt or (options.segments, WordTable.from_lists(own))
    recordings = Recordings(
        options, mplda.backend, vectors, Grouping(source, vectors, complete=True)
    )
    names = recordings.grouping.names
    counts = dict.fromkeys(names, options.num_speakers)
    if options.reco2num_spk:
        counts = dict(zip(names, read_column("counts", options.reco2num_spk, names), strict=True))

    labels, turns, n_speakers = dict[str, str](), [], 0
    for name, keys, numbers in recordings.map(
        lambda name, some: diarize(recordings.scorer, some, options.threshold, counts[name])
    ):
        labels.update(zip(keys, map(str, (numbers + 1).tolist()), strict=True))
        n_speakers += int(np.max(numbers)) + 1
        if options.rttm:
            with naming(options.segments):
                if missing := [key for key in keys if key not in segments]:
                    raise InputError(f"no times for {missing_keys(missing, segments)}")
                if endless := [key for key in keys if segments[key].end is None]:
                    raise InputError(f"{quoted(endless[0])} ends at -1, but an RTTM needs its end")
            windows = ((segments[k].start, segments[k].end or 0, int(labels[k])) for k in keys)
            turns += rttm_lines(name, windows)
    log.info("Found %d speakers in %d recordings.", n_speakers, len(names))
    return labels, turns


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
        Option("prefix", "cluster", "What the speakers' names start with", advanced=True),
    ),
    cluster,
)
main = PROGRAM.main
