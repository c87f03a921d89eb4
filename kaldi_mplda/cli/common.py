"""Options that several commands share."""

from collections.abc import Collection, Iterable
from types import SimpleNamespace
from typing import Any

from kaldi_mplda.errors import naming
from kaldi_mplda.kaldi.options import Option
from kaldi_mplda.kaldi.text import number_list
from kaldi_mplda.settings import SCORING, Setting, option_name

# For each column of `Utterances`, this gives the name of its table and the words of its help.
TABLES = {
    "snr": ("utt2snr", "SNR in dB, from compute-snr"),
    "durations": ("utt2dur", "duration in seconds"),
    "originals": ("utt2uniq", "original, if it is a noisy copy"),
    "posteriors": ("posteriors", "K component weights, in place of SNR"),
}


def table_options(side: str, *columns: str) -> list[Option]:
    """The options for tables such as --utt2snr. `side` is "", or a prefix such as "test-"."""
    whose = f"Rspecifier of each {side.replace('-', ' ')}utterance's"
    return [
        Option(side + TABLES[c][0], str, f"{whose} {TABLES[c][1]}", advanced=c == "posteriors")
        for c in columns
    ]


def given_tables(options: SimpleNamespace, side: str, columns: Collection[str]) -> dict[str, str]:
    """The rspecifiers of those `columns` that were given. Other tables are not even opened."""
    given = {c: vars(options).get((side + TABLES[c][0]).replace("-", "_")) for c in columns}
    return {column: rspecifier for column, rspecifier in given.items() if rspecifier}


def setting_options(settings: dict[str, Setting], *names: str) -> list[Option]:
    """The options for these settings, or for all."""
    return [_option(option_name(name), settings[name]) for name in names or settings]


def setting_values(options: SimpleNamespace, names: Iterable[str]) -> dict[str, Any]:
    """The keyword arguments that a command's options give to those of `names` that it has."""
    given = {name: vars(options).get(option_name(name).replace("-", "_")) for name in names}
    if text := given.get("snr_thresholds"):
        with naming("--snr-thresholds"):
            given["snr_thresholds"] = number_list(text)
    return {name: value for name, value in given.items() if value is not None}


def _option(name: str, setting: Setting) -> Option:
    kind = str if setting.kind is list else setting.kind
    default = kind if setting.default is None else setting.default
    return Option(
        name, default, setting.help, setting.choices, setting.low, setting.high, setting.advanced
    )


BINARY = Option("binary", True, "Write the output in binary")
MEAN = Option("mean", str, "Centre on the vector in this file in place of the stored mean")
(MISSING_SNR,) = setting_options(SCORING, "missing_snr")
CALIBRATION = Option("calibration", str, "File from ivector-mplda-calibrate, to apply")
P_TARGET = Option(
    "p-target", 0.5, "The prior at which the fit is best", minimum=1e-6, maximum=0.999
)
QUALITY_OPTIONS = (
    *table_options("enroll-", "snr", "durations"),
    *table_options("test-", "snr", "durations"),
)
SIDE_OPTIONS = (
    *QUALITY_OPTIONS,
    *table_options("enroll-", "originals", "posteriors"),
    *table_options("test-", "posteriors"),
    *table_options("cohort-", "snr", "durations", "posteriors"),
    *setting_options(SCORING),
    Option("enroll-spk2utt", str, "Rspecifier of the utterances of each enrolled speaker"),
    Option("num-utts", str, "Rspecifier of how many vectors each enrolment vector is the mean of"),
    Option("cohort", str, "Rspecifier of vectors for adaptive score normalisation"),
    Option("cohort-spk2utt", str, "Rspecifier of the cohort's speakers, who then count once each"),
    Option(
        "missing-trials", "fail", "A trial whose key has no vector: fail, or skip", ("fail", "skip")
    ),
    MEAN,
)
RECORDING_OPTIONS = (
    Option(
        "target-energy",
        float,
        "Share of a recording's variance that its PCA keeps; 1 skips the PCA. "
        "Unset, 0.5, or 1 for calibrated scores and the cosine",
        minimum=0,
        maximum=1,
    ),
    MEAN,
    *table_options("", "snr", "durations", "posteriors"),
    *setting_options(
        SCORING,
        "top_n",
        "missing_snr",
        "raw_scores",
        "normalize_length",
        "simple_length_normalization",
    ),
)
