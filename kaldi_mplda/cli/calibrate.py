"""ivector-mplda-calibrate"""

import math
from dataclasses import replace
from types import SimpleNamespace

from kaldi_mplda.cli.common import BINARY, TRIAL_OPTIONS
from kaldi_mplda.cli.program import Program, log
from kaldi_mplda.errors import InputError
from kaldi_mplda.kaldi.options import Option
from kaldi_mplda.kaldi.streams import display_name


def calibrate(
    options: SimpleNamespace, model: str, enroll: str, test: str, trials: str, output: str
) -> None:
    import numpy as np

    from kaldi_mplda import MixturePlda, save_calibration
    from kaldi_mplda.cli.inputs import Sides
    from kaldi_mplda.kaldi.trials import TARGET

    mplda, qualities = MixturePlda.load(model), ("snr", "durations")
    sides = Sides(options, mplda.backend, enroll, test, {"enroll": qualities, "test": qualities})
    (batch,) = sides.trials(options, trials).batches(math.inf, need_labels=True)
    is_target = np.asarray(batch.labels == TARGET)
    if is_target.all() or not is_target.any():
        raise InputError(f"{display_name(trials)}: both target and non-target trials are needed")
    pairs = np.column_stack(batch.rows())
    bound = mplda.calibrate(
        pairs=pairs, is_target=is_target, p_target=options.p_target, **sides.arguments
    )
    save_calibration(bound, output, options.binary)
    used = [
        f"{side} {name}" for side in ("enroll", "test") for name in bound.calibration.needs(side)
    ]
    log.info(
        "Calibrated on %d trials (%d targets), using %s.",
        *(len(batch), is_target.sum(), ", ".join(used) or "the score alone"),
    )


PROGRAM = Program(
    "ivector-mplda-calibrate",
    """
Score labelled trials and fit a calibration, which 'ivector-mplda-score --calibration' uses to
give log-likelihood ratios. It depends on SNR and duration where their tables are given, and is
valid only for this model and these scoring options. Use speakers that did not train the model.
""",
    "<mplda> <enroll-ivector-rspecifier> <test-ivector-rspecifier> <labelled-trials-rxfilename> "
    "<calibration-out>",
    "ivector-mplda-calibrate --enroll-utt2snr=ark:enroll/utt2snr --test-utt2snr=ark:test/utt2snr "
    "mplda ark:enroll/ivector.ark ark:test/ivector.ark trials calibration",
    (
        *TRIAL_OPTIONS,
        replace(BINARY, default=False),
        Option("p-target", 0.5, "The prior at which the fit is best", minimum=1e-6, maximum=0.999),
    ),
    calibrate,
)
main = PROGRAM.main
