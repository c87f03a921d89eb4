"""ivector-mplda-score"""

from types import SimpleNamespace

from kaldi_mplda.cli.common import SCORING
from kaldi_mplda.cli.program import Program, log
from kaldi_mplda.kaldi.options import Option
from kaldi_mplda.kaldi.streams import open_output
from kaldi_mplda.progress import progress

# A batch prepares the vectors that it uses, so batches grow with the tables to keep that cheap.
_BATCH_TRIALS = 6_000_000
_BATCH_TRIALS_PER_VECTOR = 8


def score(
    options: SimpleNamespace, model: str, enroll: str, test: str, trials: str, output: str
) -> None:
    from kaldi_mplda.cli.trial_job import TrialJob

    with open_output(output) as stream:
        job = TrialJob(options, model, enroll, test, trials)
        size = max(_BATCH_TRIALS, _BATCH_TRIALS_PER_VECTOR * (len(job.speakers) + len(job.test)))
        for batch in progress(job.trials.batches(size), "Batches of trials"):
            batch.write(stream, job.scorer.pairs(job.speakers, job.test, *job.rows(batch)))
    missing = job.trials.n_missing
    log.info("Processed %d trials, %d had errors.", job.trials.n_read - missing, missing)


PROGRAM = Program(
    "ivector-mplda-score",
    """
Score trials with a mixture of PLDA, or with Kaldi's own <Plda>. Writes 'enrol test score' for
each trial, in the order of the list. Trials are 'enrol test', with or without a label after
them, or VoxCeleb's '1 enrol test'.
""",
    "<mplda> <enroll-ivector-rspecifier> <test-ivector-rspecifier> <trials-rxfilename> "
    "<scores-wxfilename>",
    "ivector-mplda-score --enroll-utt2snr=ark:enroll/utt2snr --test-utt2snr=ark:test/utt2snr "
    "mplda ark:enroll/ivector.ark ark:test/ivector.ark trials scores",
    (*SCORING, Option("calibration", str, "File from ivector-mplda-calibrate, to apply")),
    score,
)
main = PROGRAM.main
