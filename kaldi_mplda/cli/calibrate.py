"""ivector-mplda-calibrate"""

import math
from dataclasses import replace
from types import SimpleNamespace

from kaldi_mplda.cli.common import BINARY, P_TARGET, SIDE_OPTIONS
from kaldi_mplda.cli.program import Program, log
from kaldi_mplda.errors import InputError
from kaldi_mplda.kaldi.options import TRIAL_COLUMNS
from kaldi_mplda.kaldi.streams import display_name


def calibrate(
    options: SimpleNamespace, model: str, enroll: str, test: str, trials: str, output: str
) -> None:
    import numpy as np

    from kaldi_mplda import MixturePlda, save_calibration
    from kaldi_mplda.cli.inputs import Sides
    from kaldi_mplda.cli.qualities import EVERY_QUALITY, describe_needs
    from kaldi_mplda.formats.trials import TARGET

    mplda = MixturePlda.load(model)
    sides = Sides(options, mplda.backend, enroll, test, EVERY_QUALITY)
    (batch,) = sides.trials(options, trials).batches(math.inf, need_labels=True)
    is_target = np.asarray(batch.labels == TARGET)
    if is_target.all() or not is_target.any():
        raise InputError(f"{display_name(trials)}: both target and non-target trials are needed")
    pairs = np.column_stack(batch.rows())
    bound = mplda.calibrate(
        pairs=pairs, is_target=is_target, p_target=options.p_target, **sides.arguments
    )
    save_calibration(bound, output, options.binary)
    used = describe_needs(bound.calibration)
    log.info("Calibrated on %d trials (%d targets), using %s.", len(batch), is_target.sum(), used)


PROGRAM = Program(
    "ivector-mplda-calibrate",
    """
Score labelled trials and fit a calibration, which 'ivector-mplda-score --calibration' uses to
give log-likelihood ratios. It depends on SNR and duration where their tables are given, and is
valid only for this model and these scoring options. Use speakers that did not train the model.
The enrolment may be a gallery's file, such as customers.db.
""",
    "<mplda> <enroll-ivector-rspecifier> <test-ivector-rspecifier> <labelled-trials-rxfilename> "
    "<calibration-out>",
    "ivector-mplda-calibrate --enroll-utt2snr=ark:enroll/utt2snr --test-utt2snr=ark:test/utt2snr "
    "mplda ark:enroll/ivector.ark ark:test/ivector.ark trials calibration",
    (*SIDE_OPTIONS, P_TARGET, TRIAL_COLUMNS, replace(BINARY, default=False)),
    calibrate,
)
main = PROGRAM.main
