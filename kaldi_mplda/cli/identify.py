"""ivector-mplda-identify"""

from types import SimpleNamespace

from kaldi_mplda.cli.common import CALIBRATION, SIDE_OPTIONS, table_options
from kaldi_mplda.cli.program import Program, log
from kaldi_mplda.errors import InputError
from kaldi_mplda.kaldi.options import Option
from kaldi_mplda.kaldi.streams import open_output
from kaldi_mplda.progress import progress

_BLOCK_TESTS, _BLOCK_MATCHES = 1 << 14, 1 << 19
_FALSE_ALARM_RATE = 0.01


def identify(options: SimpleNamespace, model: str, enroll: str, test: str, output: str) -> None:
    import numpy as np

    from kaldi_mplda import MixturePlda
    from kaldi_mplda.arrays import blocks
    from kaldi_mplda.cli.inputs import Sides, read_calibration, read_strangers
    from kaldi_mplda.formats.trial_rows import Batch

    if options.strangers and options.threshold is not None:
        raise InputError("give --threshold, or --strangers to choose one, but not both")
    for name, value in vars(options).items():
        is_given = name.startswith(("strangers_", "false_alarm")) and value not in (None, "")
        if is_given and not options.strangers:
            raise InputError(f"--{name.replace('_', '-')} was given without --strangers")
    with open_output(output) as stream:
        mplda = MixturePlda.load(model)
        calibration, qualities = read_calibration(options, enroll)
        whole = options.missing_trials == "fail"
        sides = Sides(options, mplda.backend, enroll, test, qualities, whole)
        sides.compare_use(calibration)
        strangers = read_strangers(options, mplda.backend, qualities)
        enrolled, tests = (sides.arguments.pop(side) for side in ("enroll", "test"))
        gallery, n_matched = mplda.enroll(enrolled, calibration=calibration, **sides.arguments), 0
        threshold = options.threshold
        if strangers:
            calls, callers = strangers
            rate = (
                _FALSE_ALARM_RATE if options.false_alarm_rate is None else options.false_alarm_rate
            )
            threshold = gallery.threshold(calls, false_alarm_rate=rate, speakers=callers)
            log.info("The threshold for a false-alarm rate of %g a call is %r.", rate, threshold)
        size = min(_BLOCK_TESTS, 1 + _BLOCK_MATCHES // min(options.num_best, len(gallery)))
        for rows in progress(blocks(len(tests), size), "Blocks of tests"):
            found = gallery.identify(
                tests.take(rows), num_best=options.num_best, threshold=threshold
            )
            speakers = np.array([match.label for own in found for match in own], np.intp)
            scores = np.array([match.score for own in found for match in own])
            columns = np.repeat(np.arange(rows.start, rows.stop), [len(own) for own in found])
            Batch((sides.enrolled, sides.tested), speakers, columns).write(stream, scores)
            n_matched += sum(map(bool, found))
    log.info("Matched %d of %d tests among %d speakers.", n_matched, len(tests), len(gallery))


PROGRAM = Program(
    "ivector-mplda-identify",
    """
Find who each test vector is, with no trial list. For each test in the table's order it writes its
best enrolments, best first, as 'enrol test score', with the scores of ivector-mplda-score.
The enrolment may be a gallery's file, such as customers.db.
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
        Option(
            "strangers",
            str,
            "Rspecifier of calls from people who are not enrolled, to choose the threshold",
        ),
        Option(
            "false-alarm-rate",
            float,
            f"Share of strangers' calls that may get a match; unset, {_FALSE_ALARM_RATE}",
        ),
        *table_options("strangers-", "snr", "durations", "posteriors"),
        Option(
            "strangers-spk2utt", str, "Rspecifier of the strangers' speakers, if they are known"
        ),
    ),
    identify,
)
main = PROGRAM.main
