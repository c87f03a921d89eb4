"""ivector-mplda-eval"""

import math
import os
from collections.abc import Callable, Sequence
from itertools import islice
from types import SimpleNamespace

from kaldi_mplda.cli.program import Program, log
from kaldi_mplda.errors import InputError, missing_keys, naming, warn
from kaldi_mplda.kaldi.options import SCORE_COLUMNS, TRIAL_COLUMNS, Option
from kaldi_mplda.kaldi.streams import write_files
from kaldi_mplda.kaldi.text import number_list

_STANDARD_OUTPUT = ("-", "/dev/stdout")

OPTIONS = (
    Option("p-target", "0.01", "Prior probability of a target for the DCF, or several: 0.01,0.05"),
    Option("false-alarm-rates", str, "Give the threshold and miss rate at these: 0.01,0.001"),
    Option("c-miss", 1.0, "Cost of a miss", advanced=True),
    Option("c-fa", 1.0, "Cost of a false alarm", advanced=True),
    Option("names", str, "Names of the systems, separated by commas; by default the file names"),
    Option("test-utt2snr", str, "Rspecifier of the test utterances' SNR in dB; adds SNR bands"),
    Option("snr-bands", "10,15,20,30", "Where the SNR bands meet, in dB", advanced=True),
    Option(
        "missing-snr",
        "fail",
        "For a test utterance with no SNR: fail, or skip it in the bands",
        choices=("fail", "skip"),
        advanced=True,
    ),
    Option("test-utt2group", str, "Rspecifier of each test's group, such as its language"),
    Option("threshold", float, "Count the errors of each band and group at this threshold"),
    Option("ranks", str, "Evaluate identification, with the rate at each of these ranks: 1,5"),
    Option("utt2spk", str, "Rspecifier of the test utterances' speakers; adds intervals"),
    Option(
        "num-resamples",
        1000,
        "Resamplings of the speakers",
        minimum=2,
        maximum=10_000,
        advanced=True,
    ),
    Option("confidence", 0.95, "Confidence level of the intervals", advanced=True),
    Option("srand", 0, "Seed of the resamplings", minimum=0, advanced=True),
    Option("json", str, "Write the results here as JSON; '-' replaces the table"),
    Option("csv", str, "Write the results here as CSV; '-' replaces the table"),
    Option("det-plot", str, "Draw DET curves into this .png, .pdf or .svg file"),
    Option("snr-plot", str, "Draw EER against test SNR into this .png, .pdf or .svg file"),
    Option("identification-plot", str, "Draw detection against false alarms a call into this file"),
    TRIAL_COLUMNS,
    SCORE_COLUMNS,
)


def evaluate(options: SimpleNamespace, trials_name: str, *score_names: str) -> None:
    from kaldi_mplda.kaldi.score_files import LabelledTrials
    from kaldi_mplda.kaldi.tables import read_tokens, table_name
    from kaldi_mplda.scores.comparison import Resampling, check_snr_edges, compare_systems
    from kaldi_mplda.scores.identification import DEFAULT_RANKS, check_ranks
    from kaldi_mplda.scores.metrics import Cost, check_false_alarm_rates
    from kaldi_mplda.scores.report import format_csv, format_json, format_table

    names = _system_names(options.names, score_names or [trials_name])
    edges = _numbers(options, "snr-bands", check_snr_edges)
    rates = _numbers(options, "false-alarm-rates", check_false_alarm_rates)
    ranks = list(map(int, _numbers(options, "ranks", check_ranks)))
    ranks = ranks or list(DEFAULT_RANKS) * bool(options.identification_plot)
    costs = [Cost(prior, options.c_miss, options.c_fa) for prior in _numbers(options, "p-target")]
    resampling = Resampling(options.num_resamples, options.confidence, options.srand)
    if options.json in _STANDARD_OUTPUT and options.csv in _STANDARD_OUTPUT:
        raise InputError("only one of --json and --csv can go to standard output")
    if options.snr_plot and not options.test_utt2snr:
        raise InputError("--snr-plot needs --test-utt2snr")
    drawings = []
    if options.det_plot or options.snr_plot or options.identification_plot:
        from kaldi_mplda.scores import plots

        wanted = [
            (options.det_plot, plots.plot_det),
            (options.snr_plot, plots.plot_eer_by_snr),
            (options.identification_plot, plots.plot_identification),
        ]
        drawings = [(name, plots.image_format(name), plot) for name, plot in wanted if name]

    columns = options.trial_columns if score_names else options.score_columns
    trials = LabelledTrials(trials_name, with_scores=not score_names, columns=columns)
    scores = (trials.read_scores(name, columns=options.score_columns) for name in score_names)
    tables = options.utt2spk or options.test_utt2snr or options.test_utt2group
    if not trials.has_keys and (tables or ranks):
        raise InputError(
            f"{trials.name} has no keys, which --utt2spk, the tests' tables and --ranks need"
        )
    speakers = None
    if options.utt2spk:
        utt2spk = read_tokens(options.utt2spk)
        with naming(table_name(options.utt2spk)):
            speakers = trials.speakers(utt2spk)
    comparison = compare_systems(
        zip(names, scores if score_names else [trials.scores], strict=True),
        trials.is_target,
        trials.pairs,
        cost=costs,
        false_alarm_rates=rates,
        is_known=trials.is_known,
        test_snr=_test_snr(options, trials.test_keys) if options.test_utt2snr else None,
        snr_edges=edges,
        test_groups=_test_groups(options, trials.test_keys, speakers),
        threshold=options.threshold,
        ranks=ranks,
        speakers=speakers,
        resampling=resampling,
    )

    outputs = [(name, plots.render(plot(comparison), form)) for name, form, plot in drawings]
    for name, format_report in ((options.json, format_json), (options.csv, format_csv)):
        if name:
            outputs.append((name, format_report(comparison).encode()))
    if not {options.json, options.csv} & set(_STANDARD_OUTPUT):
        outputs.append(("-", format_table(comparison).encode()))
    write_files(outputs)
    log.info("Evaluated %d systems on %d trials", len(names), len(trials.is_target))


def _system_names(given: str | None, score_names: Sequence[str]) -> list[str]:
    names = given.split(",") if given else score_names
    if len(names) != len(score_names):
        raise InputError(f"--names has {len(names)} names for {len(score_names)} score files")
    return [os.fsencode(name.strip()).decode(errors="replace") for name in names]


def _numbers(
    options: SimpleNamespace, name: str, check: Callable[[list[float]], object] = len
) -> list[float]:
    text = getattr(options, name.replace("-", "_"))
    with naming(f"--{name}"):
        check(numbers := number_list(text) if text else [])
    return numbers


def _test_snr(options: SimpleNamespace, keys: Sequence[str]) -> list[float]:
    from kaldi_mplda.kaldi.tables import read_floats, table_name

    table = read_floats(options.test_utt2snr)
    if missing := [key for key in keys if key not in table]:
        problem = (
            f"{table_name(options.test_utt2snr)}: no SNR for {len(missing)} "
            f"of the {len(keys)} test utterances: {missing_keys(missing, table)}"
        )
        if len(missing) == len(keys):
            raise InputError(problem)
        if options.missing_snr == "fail":
            raise InputError(f"{problem}; --missing-snr=skip leaves them out of the bands")
        warn(f"{problem}; they are in no band")
    return [table.get(key, math.nan) for key in keys]


def _test_groups(
    options: SimpleNamespace, keys: Sequence[str], speakers: tuple[list[str], list[str]] | None
) -> list[str] | None:
    """A group's name may have several words. A table such as spk2gender serves with --utt2spk."""
    from kaldi_mplda.kaldi.tables import read_word_table, table_name

    if not options.test_utt2group:
        return None
    table = read_word_table(options.test_utt2group)
    words = iter(table.words)
    names = (" ".join(islice(words, size)) for size in table.sizes.tolist())
    groups = dict(zip(table.keys, names, strict=True))
    owners = speakers[1] if speakers else keys
    found = [groups.get(key) or groups.get(own, "") for key, own in zip(keys, owners, strict=True)]
    if missing := [key for key, group in zip(keys, found, strict=True) if not group]:
        raise InputError(
            f"{table_name(options.test_utt2group)}: no group for {len(missing)} "
            f"of the {len(keys)} test utterances: {missing_keys(missing, groups)}"
        )
    return found


PROGRAM = Program(
    "ivector-mplda-eval",
    "Compare systems on labelled trials: EER, DCF, SRE12's C_primary and Cllr, overall and by\n"
    "test SNR or group, with intervals and plots. Scores meet their labels by key, in any order.\n"
    "Differences are taken from the first score file. A score file that carries its own labels\n"
    "needs no trial list: give it alone.",
    "<labelled-trials-rxfilename> [<scores-rxfilename> ...]",
    "ivector-mplda-eval --test-utt2snr=ark:test/utt2snr --utt2spk=ark:test/utt2spk "
    "--det-plot=det.pdf trials scores",
    OPTIONS,
    evaluate,
)
main = PROGRAM.main
