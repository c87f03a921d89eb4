"""The SNR and duration tables that a calibration or a fusion goes by."""

from collections.abc import Collection, Mapping
from types import SimpleNamespace

import numpy as np

from kaldi_mplda.cli.common import TABLES, given_tables
from kaldi_mplda.errors import InputError
from kaldi_mplda.formats.joins import read_column
from kaldi_mplda.kaldi.score_files import TrialList
from kaldi_mplda.scores.calibration import Calibration, Quality
from kaldi_mplda.utterances import Utterances

SIDES = ("enroll", "test")
EVERY_QUALITY = dict.fromkeys(SIDES, ("snr", "durations"))
# This gives the column of `Utterances` for each field of `Quality`.
_COLUMNS = {"snr": "snr", "duration": "durations"}


def needed_columns(
    options: SimpleNamespace, calibration: Calibration, file: str
) -> dict[str, Collection[str]]:
    """The columns of `Utterances` that each side needs. Their options have to be given."""
    columns = dict[str, Collection[str]]()
    for side in SIDES:
        columns[side] = [_COLUMNS[name] for name in calibration.needs(side)]
        for column in columns[side]:
            if not given_tables(options, f"{side}-", [column]):
                raise InputError(
                    f"{file}: it was fitted with --{side}-{TABLES[column][0]}, "
                    "so that option is needed"
                )
    return columns


def describe_needs(calibration: Calibration) -> str:
    used = [f"{side} {name}" for side in SIDES for name in calibration.needs(side)]
    return ", ".join(used) or "the score alone"


def read_qualities(
    options: SimpleNamespace,
    trials: TrialList,
    columns: Mapping[str, Collection[str]] = EVERY_QUALITY,
) -> list[Quality]:
    """Read the SNRs and durations of each side, for the keys of a trial list."""
    qualities = []
    for side, keys in zip(SIDES, (trials.enroll_keys, trials.test_keys), strict=True):
        tables = given_tables(options, f"{side}-", columns[side])
        read = {column: read_column(column, table, keys) for column, table in tables.items()}
        blank = Utterances(np.empty((len(keys), 0)), keys=np.array(keys, object), files=tables)
        known = blank.with_columns(**read)
        if known.snr is not None:
            known.check_snr("prior", side)
        qualities.append(Quality(known.snr, known.durations))
    return qualities
