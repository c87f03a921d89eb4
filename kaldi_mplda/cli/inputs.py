"""Read the files that a command's options name, into the arguments of `MixturePlda`."""

from collections.abc import Collection
from types import SimpleNamespace
from typing import Any

from kaldi_mplda.cli.common import TABLES, setting_values
from kaldi_mplda.errors import InputError, naming
from kaldi_mplda.inference.binding import BoundCalibration
from kaldi_mplda.kaldi.calibration_file import load_calibration
from kaldi_mplda.kaldi.joins import Grouping, join_tables, read_usable_vectors
from kaldi_mplda.kaldi.trial_rows import Keys, TrialRows
from kaldi_mplda.kaldi.vectors import read_vector
from kaldi_mplda.model.backend import Backend
from kaldi_mplda.parallel import parallel_map
from kaldi_mplda.settings import SCORING


def given_tables(options: SimpleNamespace, side: str, columns: Collection[str]) -> dict[str, str]:
    """The rspecifiers of those `columns` that were given. Other tables are not even opened."""
    given = {c: vars(options).get((side + TABLES[c][0]).replace("-", "_")) for c in columns}
    return {column: rspecifier for column, rspecifier in given.items() if rspecifier}


def model_tables(
    options: SimpleNamespace, side: str, backend: Backend, also: Collection[str] = ()
) -> dict[str, str]:
    """The tables that this model has a use for, and those of the columns `also`."""
    needed = ["snr"] * backend.uses_snr + ["posteriors"] * backend.uses_posteriors
    tables = given_tables(options, side, {"originals", *needed, *also})
    if backend.uses_snr and "snr" not in tables and options.missing_snr == "fail":
        raise InputError(
            f"this model needs SNRs: give --{side}utt2snr=ark:FILE (compute-snr writes it), "
            "or --missing-snr=prior to let the vectors alone decide"
        )
    if backend.uses_posteriors and "posteriors" not in tables:
        raise InputError(f"this model was trained on posteriors: give --{side}posteriors")
    return tables


def scoring_arguments(options: SimpleNamespace, backend: Backend) -> dict[str, Any]:
    """The command's scoring settings, and its --mean."""
    arguments = setting_values(options, SCORING)
    if options.mean:
        arguments["mean"] = read_vector(options.mean)
        backend.check_dimension(len(arguments["mean"]), f"the mean in {options.mean}")
    return arguments


def read_calibration(
    options: SimpleNamespace,
) -> tuple[BoundCalibration | None, dict[str, Collection[str]]]:
    """--calibration, and the columns that it needs of each side."""
    if not options.calibration:
        return None, {}
    bound, columns = load_calibration(options.calibration), dict[str, Collection[str]]()
    for side in ("enroll", "test"):
        columns[side] = [
            name + "s" * (name == "duration") for name in bound.calibration.needs(side)
        ]
        for column in set(columns[side]) - given_tables(options, f"{side}-", columns[side]).keys():
            raise InputError(
                f"{options.calibration}: the calibration was fitted with "
                f"--{side}-{TABLES[column][0]}, so scoring needs that option too"
            )
    return bound, columns


class Sides:
    """The enrolment, test and cohort tables of a command that scores.

    `arguments` are those of the scoring methods. `qualities` names, for "enroll" and "test", the
    columns that a calibration uses.
    """

    def __init__(
        self,
        options: SimpleNamespace,
        backend: Backend,
        enroll: str,
        test: str,
        qualities: dict[str, Collection[str]],
    ) -> None:
        if options.enroll_spk2utt and options.num_utts:
            raise InputError("give --enroll-spk2utt (utterances) or --num-utts (means), not both")
        if options.cohort_utt2snr and not options.cohort:
            raise InputError("--cohort-utt2snr was given without --cohort")
        enroll_tables, test_tables = (
            model_tables(options, f"{side}-", backend, qualities.get(side, ()))
            for side in ("enroll", "test")
        )
        enroll_tables |= {"counts": options.num_utts} if options.num_utts else {}
        # Recipes often name one table twice. It is read once, and prepared once if it can be.
        names = list(dict.fromkeys(filter(None, [enroll, test, options.cohort])))
        vectors = dict(zip(names, parallel_map(read_usable_vectors, names), strict=True))
        for table in vectors.values():
            with naming(table.name):
                backend.check_dimension(table.values.shape[1])

        self.arguments = arguments = scoring_arguments(options, backend)
        self.enrolled, self.tested = (
            Keys(vectors[n].name, vectors[n].keys) for n in (enroll, test)
        )
        arguments["enroll"] = arguments["test"] = join_tables(vectors[test], test_tables)
        if options.enroll_spk2utt:
            speakers = Grouping(options.enroll_spk2utt, vectors[enroll])
            arguments["enroll"] = join_tables(
                vectors[enroll], enroll_tables, speakers.rows, speakers
            )
            arguments["enroll_speakers"] = speakers.labels
            self.enrolled = Keys(speakers.name, speakers.names)
        elif (enroll, enroll_tables) != (test, test_tables):
            arguments["enroll"] = join_tables(vectors[enroll], enroll_tables)
        if options.cohort:
            tables = model_tables(options, "cohort-", backend)
            arguments["cohort"] = join_tables(vectors[options.cohort], tables)

    def trials(self, options: SimpleNamespace, rxfilename: str) -> TrialRows:
        skip = options.missing_trials == "skip"
        return TrialRows(rxfilename, self.enrolled, self.tested, skip_missing=skip)
