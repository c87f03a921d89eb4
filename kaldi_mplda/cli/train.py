"""ivector-mplda-train"""

from types import SimpleNamespace

from kaldi_mplda.cli.common import (
    BINARY,
    MISSING_SNR,
    TABLES,
    given_tables,
    setting_options,
    setting_values,
    table_options,
)
from kaldi_mplda.cli.program import NothingDone, Program, log
from kaldi_mplda.errors import InputError
from kaldi_mplda.kaldi.options import Option
from kaldi_mplda.kaldi.streams import open_output
from kaldi_mplda.settings import TRAINING


def run(options: SimpleNamespace, *arguments: str) -> None:
    from kaldi_mplda import MixturePlda
    from kaldi_mplda.formats.joins import Grouping, join_tables, read_usable_vectors
    from kaldi_mplda.formats.model_file import model_bytes
    from kaldi_mplda.training.train import needs_snr

    if len(arguments) not in (2, 3) or (len(arguments) == 2) != bool(options.utt2spk):
        raise NothingDone(
            f"expected 3 arguments, or 2 with --utt2spk, and got {len(arguments)} "
            "(options come first, as --name=value)"
        )
    *spk2utt, rspecifier, target = arguments
    model = MixturePlda(**setting_values(options, TRAINING))
    if needs_snr(model) and not (options.utt2snr or options.posteriors):
        raise InputError(
            "--utt2snr=ark:FILE is required (compute-snr writes it). With no audio to measure, "
            "choose --alignment=vector; --posteriors and --num-components=1 need no SNR either"
        )
    columns = ["posteriors", "originals", "durations"] + ["snr"] * needs_snr(model)
    tables = given_tables(options, "", columns)
    with open_output(target) as stream:
        vectors = read_usable_vectors(rspecifier)
        grouping = Grouping.read(
            options.utt2spk or spk2utt[0], vectors, inverse=bool(options.utt2spk)
        )
        rows, speakers = grouping.in_table_order()
        utterances = join_tables(vectors, tables, rows, grouping)
        model.fit(utterances, speakers, missing_snr=options.missing_snr)
        stream.write(model_bytes(model.backend, options.binary))
    log.info(
        "Trained %d components of dimension %d with %d factors on %d speakers and %d vectors.",
        *(*model.loadings_.shape, len(grouping.sizes), len(rows)),
    )


PROGRAM = Program(
    "ivector-mplda-train",
    """
Train an SNR-dependent mixture of PLDA. Give it raw vectors of clean speech and of noisy copies:
the model holds its own preprocessing. Settings that are left unset are chosen on held-out
training speakers, and logged. Its scores are calibrated on those speakers.
""",
    "[<spk2utt-rspecifier>] <ivector-rspecifier> <mplda-out>",
    "ivector-mplda-train --utt2snr=ark:train/utt2snr ark:train/spk2utt ark:train/ivector.ark mplda",
    (
        *setting_options(TRAINING),
        *table_options("", *TABLES),
        Option("utt2spk", str, "Rspecifier of each utterance's speaker, in place of spk2utt"),
        BINARY,
        MISSING_SNR,
    ),
    run,
)
main = PROGRAM.main
