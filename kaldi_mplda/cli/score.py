"""ivector-mplda-score"""

from types import SimpleNamespace

from kaldi_mplda.cli.common import CALIBRATION, SIDE_OPTIONS
from kaldi_mplda.cli.program import Program, log
from kaldi_mplda.kaldi.options import TRIAL_COLUMNS
from kaldi_mplda.kaldi.streams import open_output
from kaldi_mplda.progress import progress

# A batch prepares the vectors that it uses, so batches grow with the tables to keep that cheap.
_BATCH_TRIALS = 6_000_000
_BATCH_TRIALS_PER_VECTOR = 8


def score(
    options: SimpleNamespace, model: str, enroll: str, test: str, trials: str, output: str
) -> None:
    import numpy as np

    from kaldi_mplda import MixturePlda
    from kaldi_mplda.cli.inputs import Sides, read_calibration

    with open_output(output) as stream:
        mplda = MixturePlda.load(model)
        calibration, qualities = read_calibration(options, enroll)
        sides = Sides(options, mplda.backend, enroll, test, qualities)
        sides.compare_use(calibration)
        listed = sides.trials(options, trials)
        n_vectors = len(sides.enrolled.keys) + len(sides.tested.keys)
        size = max(_BATCH_TRIALS, _BATCH_TRIALS_PER_VECTOR * n_vectors)
        for batch in progress(listed.batches(size), "Batches of trials"):
            pairs = np.array(batch.rows()).T
            scores = mplda.score_pairs(pairs=pairs, calibration=calibration, **sides.arguments)
            batch.write(stream, scores)
    n_scored = listed.n_read - listed.n_missing
    log.info("Processed %d trials, %d had errors.", n_scored, listed.n_missing)


PROGRAM = Program(
    "ivector-mplda-score",
    """
Score trials with a mixture of PLDA, with Kaldi's own <Plda>, or with builtin:cosine. Writes
'enrol test score' for each trial, in the order of the list, which may have labels. The
enrolment may be a gallery's file, such as customers.db.
""",
    "<mplda> <enroll-ivector-rspecifier> <test-ivector-rspecifier> <trials-rxfilename> "
    "<scores-wxfilename>",
    "ivector-mplda-score --enroll-utt2snr=ark:enroll/utt2snr --test-utt2snr=ark:test/utt2snr "
    "mplda ark:enroll/ivector.ark ark:test/ivector.ark trials scores",
    (*SIDE_OPTIONS, CALIBRATION, TRIAL_COLUMNS),
    score,
)
main = PROGRAM.main
