"""Learn how far a vector can be trusted."""

import numpy as np

from kaldi_mplda.arrays import Bools, Floats, Ints, group_sums, map_rows
from kaldi_mplda.linalg import row_dots, scaled_to_length, weighted_scatter
from kaldi_mplda.model.quality import QualityModel, directions, table_measures
from kaldi_mplda.scores.calibration import RANGE_QUANTILES
from kaldi_mplda.training.corpus import Corpus

# This penalty is relative to the whitened vectors' mean variance. It keeps the regressions from
# fitting directions that are particular to the training speakers.
_RIDGE = 0.3
# If the noise share or the log duration has a lower standard deviation than these, its table is
# nearly constant, and is not used.
_LEAST_SPREADS = np.array([0.005, 0.05])


def fit_quality(corpus: Corpus, centre: Floats, whitening: Floats) -> QualityModel:
    """Ridge regressions on a sample. `whitening` (D, D) is the metric of the ridge."""
    utterances, speakers = corpus.utterances, corpus.speakers
    whitening = whitening / abs(whitening).max()
    single = whitening.T.astype(np.float32)
    y = map_rows(lambda x: directions(x, centre).astype(np.float32) @ single, utterances.vectors)
    cosines, usable = _own_speaker_cosines(scaled_to_length(y), speakers, corpus.recordings)
    # A speaker's utterances are correlated, so it counts as the square root of their number.
    shares = 1 / np.sqrt(np.bincount(speakers))[speakers]
    shares /= shares.sum()

    known = table_measures(utterances)
    tables = np.array(
        [
            _standardiser(column, least)
            for column, least in zip(known.T, _LEAST_SPREADS, strict=True)
        ]
    ).T
    known = np.nan_to_num((known - tables[0]) * tables[1])
    within = cosines - (np.bincount(speakers, cosines) / np.bincount(speakers))[speakers]
    targets = np.column_stack([known, usable * (cosines - cosines[usable].mean()), within])

    n_speakers = speakers.max() + 1
    scale = 1 / (np.sqrt(y.var(axis=0).mean()) or 1)
    x = y * np.float32(scale)
    means = shares.astype(np.float32) @ x
    x -= means
    moments = weighted_scatter(x, shares)
    products = x.T @ (shares[:, None] * (targets - shares @ targets)).astype(np.float32)
    # Distinctness is a property of the speaker, so its penalty grows as the speakers get fewer,
    # however many vectors they have.
    ridges = np.maximum(_RIDGE, np.array([0, 0, 1, 0]) * y.shape[1] / n_speakers)
    unit = np.eye(y.shape[1])
    solutions = {ridge: np.linalg.solve(moments + ridge * unit, products) for ridge in set(ridges)}
    weights = np.column_stack([solutions[ridge][:, i] for i, ridge in enumerate(ridges)])

    estimates = x @ weights.astype(np.float32)
    differences = known - estimates[:, :2]
    slopes = np.linalg.lstsq(differences, within - estimates[:, 3], rcond=None)[0]
    measures = np.column_stack([known, estimates[:, 2], estimates[:, 3] + differences @ slopes])
    spreads = np.append([1, 1], measures[:, 2:].std(axis=0) + 1e-6)
    weights /= spreads
    rows = np.vstack([scale * whitening.T @ weights, -means @ weights])
    snr = np.zeros(0) if utterances.snr is None else utterances.snr[~np.isnan(utterances.snr)]
    decibels = [snr.mean(), max(snr.std(), 1)] if len(snr) else [0, 1]
    limits = np.quantile(measures / spreads, RANGE_QUANTILES, axis=0)
    return QualityModel(rows.T, tables, slopes / spreads[3], limits, np.array(decibels, float))


def _standardiser(column: Floats, least: float) -> tuple[float, float]:
    known = column[~np.isnan(column)]
    return (known.mean(), 1 / known.std()) if len(known) and known.std() > least else (0, 0)


def _own_speaker_cosines(y: Floats, speakers: Ints, recordings: Ints) -> tuple[Floats, Bools]:
    """Each vector's mean cosine with its speaker's other recordings, and whether there are any."""
    others = np.bincount(speakers)[speakers] - np.bincount(recordings)[recordings]
    sums = group_sums(y, speakers)[speakers] - group_sums(y, recordings)[recordings]
    return row_dots(y, sums) / y.shape[1] / np.maximum(others, 1), others > 0
