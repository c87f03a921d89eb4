"""What scoring and calibration both start with: a model, two sides and a trial list."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from kaldi_mplda.arrays import Ints
from kaldi_mplda.cli.common import thresholds
from kaldi_mplda.cli.inputs import Keyed, SideTables, read_mean
from kaldi_mplda.errors import InputError, naming
from kaldi_mplda.kaldi.calibration_file import load_calibration
from kaldi_mplda.kaldi.joins import Grouping
from kaldi_mplda.kaldi.model_file import read_model
from kaldi_mplda.kaldi.trial_rows import Batch, Keys, TrialRows
from kaldi_mplda.kaldi.vectors import read_vectors
from kaldi_mplda.model.utterances import Speakers
from kaldi_mplda.parallel import parallel_map
from kaldi_mplda.scorer import Scorer, ScoringOptions
from kaldi_mplda.scores.binding import BoundCalibration


class TrialJob:
    def __init__(
        self,
        options: SimpleNamespace,
        model: str,
        enroll: str,
        test: str,
        trials: str,
        *,
        fitting: bool = False,
    ) -> None:
        """`fitting` says that a calibration is to be fitted, from whatever tables are given."""
        if options.enroll_spk2utt and options.num_utts:
            raise InputError("give --enroll-spk2utt (utterances) or --num-utts (means), not both")
        if options.cohort_utt2snr and not options.cohort:
            raise InputError("--cohort-utt2snr was given without --cohort")
        system = read_model(model)
        calibration = None if fitting else _read_calibration(options)
        enroll_tables, test_tables = (
            SideTables.named_by(
                options,
                f"{side}-",
                system,
                fitting or bool(calibration and calibration.calibration.needs(side)),
            )
            for side in ("enroll", "test")
        )
        # Recipes often name one table twice. It is read once, and prepared once if it can be.
        names = list(dict.fromkeys(filter(None, [enroll, test, options.cohort])))
        vectors = dict(zip(names, parallel_map(read_vectors, names), strict=True))
        for table in vectors.values():
            with naming(table.name):
                system.check_dimension(table.values.shape[1])

        cohort = None
        if options.cohort:
            tables = SideTables.named_by(options, "cohort-", system)
            cohort = tables.read(vectors[options.cohort]).require_snr()
        self.scorer = Scorer(
            system,
            ScoringOptions(
                top_n=options.top_n,
                missing_snr="prior",  # `rows` checks the keys that are used, and can name them
                mean=read_mean(options, system),
                snr_thresholds=thresholds(options.snr_thresholds),
                cohort=cohort,
                cohort_top=options.cohort_top,
                cohort_size=options.cohort_size,
                cohort_weight=options.cohort_weight,
                calibration=calibration,
                normalize_length=options.normalize_length,
                simple_length_normalization=options.simple_length_normalization,
            ),
        )

        self._test = test_tables.read(vectors[test])
        self.test = self.scorer.check(self._test.utterances, vectors[test].name)
        self._enroll: Keyed = self._test
        enrolled = Keys(vectors[enroll].name, vectors[enroll].keys)
        if options.enroll_spk2utt:
            grouping = Grouping(options.enroll_spk2utt, vectors[enroll])
            self._enroll = enroll_tables.read(vectors[enroll], grouping.rows)
            self.speakers = Speakers(self._enroll.utterances, grouping.sizes)
            enrolled = Keys(grouping.name, grouping.names)
        else:
            if enroll != test or replace(enroll_tables, prefix="test-") != test_tables:
                self._enroll = enroll_tables.read(vectors[enroll])
            self.speakers = Speakers.of(self._enroll.utterances)
        self.scorer.check_speakers(self.speakers, vectors[enroll].name)
        tested = Keys(vectors[test].name, vectors[test].keys)
        self.trials = TrialRows(
            trials, enrolled, tested, skip_missing=options.missing_trials == "skip"
        )

    def rows(self, batch: Batch) -> tuple[Ints, Ints]:
        """The speaker and the test utterance of each trial."""
        speakers, tests = batch.rows()
        if self._enroll.missing_snr(slice(None)):
            self._enroll.require_snr(self.speakers.rows_of(np.unique(speakers)))
        self._test.require_snr(tests)
        return speakers, tests


def _read_calibration(options: SimpleNamespace) -> BoundCalibration | None:
    if not options.calibration:
        return None
    bound = load_calibration(options.calibration)
    for side in ("enroll", "test"):
        for quality in bound.calibration.needs(side):
            if not getattr(options, f"{side}_utt2{quality[:3]}"):
                raise InputError(
                    f"{options.calibration}: the calibration was fitted with "
                    f"--{side}-utt2{quality[:3]}, so scoring needs that option too"
                )
    return bound
