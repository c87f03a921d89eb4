"""ivector-mplda-identify"""

from types import SimpleNamespace

from kaldi_mplda.cli.common import CALIBRATION, SIDE_OPTIONS
from kaldi_mplda.cli.program import Program, log
from kaldi_mplda.kaldi.options import Option
from kaldi_mplda.kaldi.streams import open_output
from kaldi_mplda.progress import progress

_BLOCK_TESTS = 1024


def identify(options: SimpleNamespace, model: str, enroll: str, test: str, output: str) -> None:
    import warnings

    import numpy as np

    from kaldi_mplda import DataWarning, MixturePlda
    from kaldi_mplda.arrays import blocks
    from kaldi_mplda.cli.inputs import Sides, read_calibration
    from kaldi_mplda.kaldi.trial_rows import Batch

    warnings.simplefilter("default", DataWarning)  # once, not for each block
    with open_output(output) as stream:
        mplda, (calibration, qualities) = MixturePlda.load(model), read_calibration(options)
        sides, n_matched = Sides(options, mplda.backend, enroll, test, qualities), 0
        tests = sides.arguments.pop("test")
        if mplda.backend.uses_snr:
            tests.check_snr(options.missing_snr, "test")
        gallery = mplda.enroll(
            sides.arguments.pop("enroll"), calibration=calibration, **sides.arguments
        )
        for rows in progress(blocks(len(tests), _BLOCK_TESTS), "Blocks of tests"):
            found = gallery.identify(
                tests.take(rows), num_best=options.num_best, threshold=options.threshold
            )
            lines = [
                (m.label, row, m.score) for row, own in enumerate(found, rows.start) for m in own
            ]
            labels, columns, scores = np.array(lines).reshape(-1, 3).T
            Batch((sides.enrolled, sides.tested), labels.astype(int), columns.astype(int)).write(
                stream, scores
            )
            n_matched += sum(map(bool, found))
    log.info("Matched %d of %d tests among %d speakers.", n_matched, len(tests), len(gallery))


PROGRAM = Program(
    "ivector-mplda-identify",
    """
Find who each test vector is, with no trial list. For each test in the table's order it writes its
best enrolments, best first, as 'enrol test score', with the scores of ivector-mplda-score.
""",
    "<mplda> <enroll-ivector-rspecifier> <test-ivector-rspecifier> <matches-wxfilename>",
    "ivector-mplda-identify --num-best=3 --enroll-spk2utt=ark:enroll/spk2utt "
    "--enroll-utt2snr=ark:enroll/utt2snr --test-utt2snr=ark:test/utt2snr "
    "mplda ark:enroll/ivector.ark ark:test/ivector.ark matches",
    (
        *SIDE_OPTIONS,
        CALIBRATION,
        Option("num-best", 1, "The most matches for each test", minimum=1),
        Option("threshold", float, "Leave out matches that score lower, so a stranger gets none"),
    ),
    identify,
)
main = PROGRAM.main
