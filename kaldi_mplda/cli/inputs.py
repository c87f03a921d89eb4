"""Read the files that a command's options name, into the arguments of `MixturePlda`."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from kaldi_mplda.arrays import Floats, Ints
from kaldi_mplda.cli.common import TABLES, given_tables, setting_values
from kaldi_mplda.cli.qualities import needed_columns
from kaldi_mplda.enrollment import score_settings
from kaldi_mplda.errors import InputError, naming, quoted
from kaldi_mplda.formats.calibration_file import load_calibration
from kaldi_mplda.formats.joins import Grouping, Table, join_tables, read_usable_vectors
from kaldi_mplda.formats.trial_rows import Keys, TrialRows
from kaldi_mplda.kaldi.streams import is_table, open_input
from kaldi_mplda.kaldi.vectors import read_vector
from kaldi_mplda.model.backend import Backend
from kaldi_mplda.parallel import parallel_imap, parallel_map
from kaldi_mplda.progress import progress
from kaldi_mplda.scoring.binding import BoundCalibration
from kaldi_mplda.scoring.options import ScoringOptions
from kaldi_mplda.scoring.recording import RecordingScorer
from kaldi_mplda.scoring.scorer import Scorer
from kaldi_mplda.settings import SCORING
from kaldi_mplda.utterances import Speakers, Utterances

if TYPE_CHECKING:
    from kaldi_mplda.formats.gallery_file import GalleryFile

# If a recording has this many segments, recordings are scored one at a time to save memory.
_PARALLEL_SEGMENTS = 3000


def model_tables(
    options: SimpleNamespace, side: str, backend: Backend, also: Collection[str] = ()
) -> dict[str, str]:
    """The tables that this model has a use for, and those of the columns `also`."""
    needed = ["snr"] * backend.uses_snr + ["posteriors"] * backend.uses_posteriors
    helpful = backend.quality.columns if backend.quality else []
    wanted = {"originals", *needed, *helpful, *also}
    tables = given_tables(options, side, [column for column in TABLES if column in wanted])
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
    options: SimpleNamespace, enroll: str
) -> tuple[BoundCalibration | None, dict[str, Collection[str]]]:
    """--calibration, and the columns that it needs of each side."""
    if not options.calibration:
        return None, {}
    bound = load_calibration(options.calibration)
    tables = vars(options)
    if is_gallery(enroll):  # The gallery stands in for the tables of its side.
        tables = tables | dict.fromkeys(["enroll_utt2snr", "enroll_utt2dur"], enroll)
    return bound, needed_columns(SimpleNamespace(**tables), bound.calibration, options.calibration)


class Sides:
    """The enrolment, test and cohort tables of a command that scores.

    `arguments` are those of the scoring methods. `qualities` names, for "enroll" and "test", the
    columns that a calibration uses. With `whole`, every test and enrolment is to be scored, so an
    all-zero vector is an error. The enrolment may be a gallery's file in place of a table.
    """

    def __init__(
        self,
        options: SimpleNamespace,
        backend: Backend,
        enroll: str,
        test: str,
        qualities: Mapping[str, Collection[str]],
        whole: bool = False,
    ) -> None:
        if options.enroll_spk2utt and options.num_utts:
            raise InputError("give --enroll-spk2utt (utterances) or --num-utts (means), not both")
        for name, value in vars(options).items():
            if name.startswith("cohort_") and isinstance(value, str) and not options.cohort:
                raise InputError(f"--{name.replace('_', '-')} was given without --cohort")
        self._backend, self._gallery = backend, _open_gallery(options, enroll)
        sides, enroll_tables = [test], {}
        if self._gallery is None:
            sides.insert(0, enroll)
            enroll_tables = model_tables(options, "enroll-", backend, qualities.get("enroll", ()))
            enroll_tables |= {"counts": options.num_utts} if options.num_utts else {}
        test_tables = model_tables(options, "test-", backend, qualities.get("test", ()))
        # Recipes often name one table twice. It is read once, and prepared once if it can be.
        names = list(dict.fromkeys([*sides, *filter(None, [options.cohort])]))
        needed = [test, *[enroll] * (not options.enroll_spk2utt)] if whole else []

        def read(name: str) -> Table:
            remedy = "--missing-trials=skip would leave them out" if name in needed else ""
            return read_usable_vectors(name, remedy)

        vectors = dict(zip(names, parallel_map(read, names), strict=True))
        for table in vectors.values():
            with naming(table.name):
                backend.check_dimension(table.values.shape[1])

        self.arguments = arguments = scoring_arguments(options, backend)
        self.tested = Keys(vectors[test].name, vectors[test].keys)
        arguments["enroll"] = arguments["test"] = join_tables(vectors[test], test_tables)
        if self._gallery is not None:
            self.enrolled, arguments["enroll"], arguments["enroll_speakers"] = _read_gallery(
                self._gallery
            )
        elif options.enroll_spk2utt:
            speakers = Grouping.read(options.enroll_spk2utt, vectors[enroll])
            arguments["enroll"] = join_tables(
                vectors[enroll], enroll_tables, speakers.rows, speakers
            )
            arguments["enroll_speakers"] = speakers.labels
            self.enrolled = Keys(speakers.name, speakers.names, grouped=True)
        else:
            self.enrolled = Keys(vectors[enroll].name, vectors[enroll].keys)
            if (enroll, enroll_tables) != (test, test_tables):
                arguments["enroll"] = join_tables(vectors[enroll], enroll_tables)
        if options.cohort:
            tables = model_tables(options, "cohort-", backend)
            arguments["cohort"], arguments["cohort_speakers"] = _with_speakers(
                vectors[options.cohort], tables, options.cohort_spk2utt
            )

    def compare_use(self, calibration: BoundCalibration | None) -> None:
        """Warn if a gallery's file was last used with other settings. Commands leave no record."""
        if self._gallery is not None:
            given = {
                k: v for k, v in self.arguments.items() if not k.startswith(("enroll", "test"))
            }
            scorer = Scorer(self._backend, ScoringOptions(**given, calibration=calibration))
            self._gallery.compare_use(score_settings(scorer), record=False)

    def trials(self, options: SimpleNamespace, rxfilename: str) -> TrialRows:
        skip = options.missing_trials == "skip"
        return TrialRows(
            rxfilename, self.enrolled, self.tested, skip_missing=skip, columns=options.trial_columns
        )


def read_strangers(
    options: SimpleNamespace, backend: Backend, qualities: Mapping[str, Collection[str]]
) -> tuple[Utterances, Ints | None] | None:
    """The calls of --strangers, and their speakers if those are given.

    They are scored as the tests are, so the tests' tables serve where they have none of their own.
    """
    if not options.strangers:
        return None
    tables = model_tables(options, "test-", backend, qualities.get("test", ()))
    tables |= (own := given_tables(options, "strangers-", tables))
    vectors = read_usable_vectors(options.strangers)
    lacking = [f"--strangers-{TABLES[column][0]}" for column in tables if column not in own]
    with naming("--strangers" + f" (without {' or '.join(lacking)})" * bool(lacking)):
        return _with_speakers(vectors, tables, options.strangers_spk2utt)


def _with_speakers(
    vectors: Table, tables: Mapping[str, str], spk2utt: str | None
) -> tuple[Utterances, Ints | None]:
    rows, speakers = Grouping.read(spk2utt, vectors).in_table_order() if spk2utt else (None, None)
    return join_tables(vectors, tables, rows), speakers


def is_gallery(name: str) -> bool:
    """Whether an enrolment argument names a gallery's file, and so is no rspecifier."""
    if os.path.isfile(name):
        with open_input(name) as stream:
            return stream.read(15) == b"SQLite format 3" or name.lower().endswith(".db")
    return name.lower().endswith(".db") and not is_table(name)


def _open_gallery(options: SimpleNamespace, name: str) -> "GalleryFile | None":
    if not is_gallery(name):
        return None
    from kaldi_mplda.formats.gallery_file import GalleryFile

    for option, value in vars(options).items():
        if value and option.startswith(("enroll_", "num_utts")):
            raise InputError(
                f"{name} is a gallery, which holds its own tables: "
                f"leave out --{option.replace('_', '-')}"
            )
    return GalleryFile(name, create=False)


def _read_gallery(file: "GalleryFile") -> tuple[Keys, Utterances, Ints]:
    """The speakers' keys, their utterances, and the speaker of each."""
    from kaldi_mplda.formats.table_keys import table_key

    if not (contents := file.read()):
        raise InputError(f"{file.name}: the gallery is empty")
    speakers, names = contents.speakers, list(map(table_key, contents.labels))
    keys, files = np.array(names, object)[speakers.owners], {"vectors": file.name, "snr": file.name}
    utterances = replace(speakers.utterances, keys=keys, files=files)
    return Keys(file.name, names, grouped=True), utterances, speakers.owners


class Recordings:
    """The checked segments of each recording, for `ivector-mplda-score-dense`."""

    def __init__(
        self, options: SimpleNamespace, backend: Backend, vectors: Table, grouping: Grouping
    ) -> None:
        self._grouping = grouping
        scorer = Scorer(backend, ScoringOptions(**scoring_arguments(options, backend)))
        self._scorer = RecordingScorer.of(scorer, options.target_energy)
        segments = join_tables(vectors, model_tables(options, "", backend), grouping.rows)
        self._segments = Speakers(scorer.check(segments, "segments"), grouping.sizes)

    def score_matrices(self) -> Iterable[tuple[str, Floats]]:
        """Yield each recording's name, and the scores of every pair of its segments."""

        def one(recording: tuple[str, Speakers]) -> tuple[str, Floats]:
            name, segments = recording[0], recording[1].utterances
            with naming(f"{self._grouping.name}: key {quoted(name)}"):
                return name, self._scorer.matrix(segments)

        names, small = self._grouping.names, self._grouping.sizes.max() < _PARALLEL_SEGMENTS
        recordings = zip(names, self._segments.split(1), strict=True)
        results = (parallel_imap if small else map)(one, recordings)
        return progress(results, "Recordings", len(names))
