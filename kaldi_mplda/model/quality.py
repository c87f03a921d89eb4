"""How far each vector can be trusted, judged from whatever is known of it."""

from dataclasses import dataclass

import numpy as np

from kaldi_mplda.arrays import Floats, map_rows
from kaldi_mplda.linalg import scaled_to_length
from kaldi_mplda.model.steps import stored
from kaldi_mplda.utterances import Utterances, noise_share

MEASURES = ("noise", "duration", "distinctness", "reliability")
N_FEATURES = len(MEASURES) + 2
# A stored calibration records the mean of the highest impostor scores, at each of these shares.
TOP_SHARES = np.array([0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1])


@dataclass(frozen=True, eq=False)
class QualityModel:
    """Four quality measures of an utterance, each with mean 0 and variance 1 in training.

    The first two are the noise's share of the amplitude and the log duration. Distinctness is the
    predicted cosine between the vector and its speaker's other recordings. Reliability is the part
    of that cosine which varies among one speaker's utterances.

    Attributes:
        weights: (4, D + 1) each measure's regression on a vector's direction, with the intercept
            last. For the first two, the prediction is used where a table has no value.
        tables: (2, 2) the means of the first two measures, and the factors that standardise them.
            A factor of 0 says that training had no such table.
        slopes: (2,) how the reliability changes as each of those two departs from its prediction.
        limits: (2, 4) the low and high end of each measure in training.
        decibels: (2,) the offset and factor that put reliability on the scale of the training SNRs.
    """

    weights: Floats = stored("<QualityWeights>", "4 R")
    tables: Floats = stored("<QualityTables>", "2 2")
    slopes: Floats = stored("<QualitySlopes>", "2")
    limits: Floats = stored("<QualityLimits>", "2 4")
    decibels: Floats = stored("<QualityDecibels>", "2")

    @property
    def columns(self) -> list[str]:
        """The columns of `Utterances` that it uses where they are given."""
        return [
            name for name, used in zip(("snr", "durations"), self.tables[1], strict=True) if used
        ]

    @property
    def durations(self) -> Floats:
        """The range of the training durations in seconds, if training had any."""
        return np.exp(self.tables[0, 1] + self.limits[:, 1] / self.tables[1, 1])

    def measure(self, utterances: Utterances, centre: Floats) -> Floats:
        """The (n, 4) measures of the utterances. `centre` is the mean of the raw vectors."""

        def regress(vectors: Floats) -> Floats:
            unit = directions(vectors, centre)
            return unit @ self.weights[:, :-1].T.astype(unit.dtype) + self.weights[:, -1]

        measures = map_rows(regress, utterances.vectors)
        known = (table_measures(utterances) - self.tables[0]) * self.tables[1]
        differences = np.nan_to_num(known.clip(*self.limits[:, :2]) - measures[:, :2])
        measures[:, :2] += differences
        measures[:, 3] += differences @ self.slopes
        return measures.clip(*self.limits)

    def effective_snr(self, measures: Floats) -> Floats:
        """(n,) the input of a learned gate."""
        return self.decibels[0] + self.decibels[1] * measures[:, 3]


def directions(vectors: Floats, centre: Floats) -> Floats:
    """Unit vectors about the centre.

    The length is left out on purpose. An extractor's vectors have other lengths for its own
    training speech than for new speech, and the back end is usually trained on the former.
    """
    unit = scaled_to_length(vectors - centre.astype(vectors.dtype))
    return np.multiply(unit, unit.shape[1] ** -0.5, out=unit)


def table_measures(utterances: Utterances) -> Floats:
    """(n, 2) the noise's share and the log duration; NaN where they are unknown."""
    unknown = np.full(len(utterances), np.nan)
    snr, durations = (unknown if c is None else c for c in (utterances.snr, utterances.durations))
    return np.column_stack([noise_share(snr), np.log(durations)])


def features(measures: Floats) -> Floats:
    """The (n, 6) features that a calibration uses: 1, the measures, and (reliability² - 1) / 2."""
    return np.column_stack([np.ones(len(measures)), measures, (measures[:, 3] ** 2 - 1) / 2])


@dataclass(frozen=True, eq=False)
class StoredCalibration:
    """The map from a model's raw scores to log-likelihood ratios, fitted on held-out speakers.

    With e and t the `features` of the two sides, x = exp(e' A t) (score - pivot) + e' B t, and the
    ratio is exp(x) + exp(floor). Training gives F = 1, so that x is a straight line in the score.
    Files of format version 2 have all F = 6 features.

    Attributes:
        pivot, floor: (1,) each.
        log_slope, offset: (F, F) A and B, which are symmetric.
        several: (2, 6) the correction for an enrolment of several utterances. Row 0 is for pooled
            speakers and row 1 for means, and each holds a and then b. With r recordings in n
            utterances, x becomes x exp(a · c) + b · c, where c = (1, 1 / r, 1 / n).
        impostors: (2, 7) the mean of the highest `TOP_SHARES` of an utterance's x against other
            speakers' utterances, and against their means: what a cohort is expected to show.
    """

    pivot: Floats = stored("<Pivot>", "1")
    floor: Floats = stored("<Floor>", "1")
    log_slope: Floats = stored("<LogSlope>", "F F")
    offset: Floats = stored("<Offset>", "F F")
    several: Floats = stored("<Several>", "2 6")
    impostors: Floats = stored("<Impostors>", "2 7")
