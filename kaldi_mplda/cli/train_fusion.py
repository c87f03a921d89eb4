"""ivector-mplda-train-fusion"""

import gzip
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

from kaldi_mplda.cli.common import BINARY, P_TARGET, QUALITY_OPTIONS
from kaldi_mplda.cli.program import Program, log
from kaldi_mplda.errors import InputError
from kaldi_mplda.kaldi.options import SCORE_COLUMNS, TRIAL_COLUMNS
from kaldi_mplda.kaldi.streams import display_name, is_gzip


def train_fusion(options: SimpleNamespace, trials: str, *files: str) -> None:
    from kaldi_mplda import fit_fusion, save_fusion
    from kaldi_mplda.cli.qualities import describe_needs, read_qualities
    from kaldi_mplda.kaldi.score_files import LabelledTrials

    listed = LabelledTrials(trials, columns=options.trial_columns)
    _refuse_score_file(files[-1], listed.test_keys)
    scores = [listed.read_scores(name, columns=options.score_columns) for name in files[:-1]]
    enroll, test = read_qualities(options, listed)
    names = [display_name(name) for name in files[:-1]]
    fusion = fit_fusion(
        scores, listed.is_target, listed.pairs, enroll, test, options.p_target, names=names
    )
    save_fusion(fusion, files[-1], options.binary)
    weights = ", ".join(f"{weight:.3g}" for weight in fusion.weights)
    used = describe_needs(fusion.calibration)
    log.info("Fused with weights %s on %d trials, using %s.", weights, len(listed.pairs), used)


def _refuse_score_file(output: str, keys: Iterable[str]) -> None:
    """If the output is forgotten, the last score file takes its place, and would be lost."""
    with suppress(OSError, EOFError):
        if os.path.isfile(output):
            with (gzip.open if is_gzip(output) else open)(output, "rb") as stream:
                lines = os.fsdecode(stream.read(1 << 14)).splitlines()[:3]
            if not lines or "<MpldaFusion>" in lines[0]:
                return
            if not set(re.split(r'[\s,*"]+', " ".join(lines))).isdisjoint(keys):
                raise InputError(
                    f"will not write over {output}, which holds scores or trials; "
                    "the last argument is the fusion to be written"
                )


PROGRAM = Program(
    "ivector-mplda-train-fusion",
    """
Learn to fuse the score files of several systems into log-likelihood ratios, or to calibrate one.
It depends on SNR and duration where their tables are given. ivector-mplda-fuse applies the result.
Use trials of speakers who trained none of the systems.
""",
    "<labelled-trials-rxfilename> <scores-rxfilename> [<scores-rxfilename> ...] <fusion-out>",
    "ivector-mplda-train-fusion --test-utt2snr=ark:test/utt2snr trials scores fusion",
    (*QUALITY_OPTIONS, P_TARGET, TRIAL_COLUMNS, SCORE_COLUMNS, replace(BINARY, default=False)),
    train_fusion,
)
main = PROGRAM.main
