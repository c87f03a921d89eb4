"""Train a back end: settle the settings, check the data, align, search and fit."""

import logging
from dataclasses import replace

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, blocks
from kaldi_mplda.errors import InputError, memory_for, naming, warn
from kaldi_mplda.limits import MAX_HELD_OUT_DIMENSION, check_components
from kaldi_mplda.linalg import log_normalised, rank
from kaldi_mplda.model.backend import MixtureBackend, checked_thresholds
from kaldi_mplda.model.basic_steps import Centring, Lda, LengthNormalisation, Whitening
from kaldi_mplda.model.gate import Gate, fit_gate
from kaldi_mplda.model.gaussians import Gaussians, fit_gaussians
from kaldi_mplda.model.local_steps import CLUSTER_SPEAKERS
from kaldi_mplda.parallel import parallel_map
from kaldi_mplda.settings import TrainingSettings, as_options, preset_of
from kaldi_mplda.training.calibrating import fit_stored_calibration
from kaldi_mplda.training.corpus import Corpus
from kaldi_mplda.training.em import VECTORS_PER_DIMENSION
from kaldi_mplda.training.fitting import fit_backend
from kaldi_mplda.training.held_out import MIN_SPEAKERS, Fold, HeldOut, make_folds, spare_speakers
from kaldi_mplda.training.search import search
from kaldi_mplda.training.training_set import TrainingSet
from kaldi_mplda.utterances import Utterances, is_dominated

log = logging.getLogger(__name__)

_CLEAN_DB = 20.0


def needs_snr(given: TrainingSettings) -> bool:
    return given.alignment in (None, "snr", "hard") and given.n_components != 1


def takes_snr(given: TrainingSettings) -> bool:
    """Whether training uses SNRs if it is given them: a calibration does, though it needs none."""
    return needs_snr(given) or (_is_calibrated(given) and given.alignment != "vector")


def _is_calibrated(given: TrainingSettings) -> bool:
    if given.calibrated is not None:
        return given.calibrated
    exportable = given.n_components == 1 or given.preset == "paper"
    return given.shrink != "none" and not exportable


def train(
    utterances: Utterances, speakers: Ints, given: TrainingSettings, missing_snr: str
) -> MixtureBackend:
    """`speakers` numbers each utterance's speaker from 0. `given` holds what the user chose."""
    given = _implied(given, utterances)
    settings = replace(given.over(preset_of(given)), calibrated=_is_calibrated(given))
    size, dimension = utterances.vectors.shape
    if dimension > MAX_HELD_OUT_DIMENSION and (settings.shrink == "auto" or settings.calibrated):
        raise InputError(
            f"{utterances.files.get('vectors', 'training')}: the dimension is {dimension}, but the "
            f"search and the calibration take at most {MAX_HELD_OUT_DIMENSION}; reduce it with a "
            "PCA, or give --shrink=none"
        )
    if needs_snr(given):
        if utterances.snr is None:
            raise InputError(
                "training needs each utterance's SNR; with no audio to measure, "
                "choose alignment='vector'"
            )
        utterances.check_snr(missing_snr, "training")
    utterances = replace(utterances, snr=utterances.snr if takes_snr(given) else None, counts=None)
    corpus = _with_recordings(Corpus(utterances, speakers))
    corpus, spared = spare_speakers(corpus) if settings.calibrated else (corpus, None)
    if spared:
        log.info("Holding %d speakers out, to calibrate on.", spared.corpus.n_speakers)
    flat = np.ones((len(corpus.speakers), 1))
    data = TrainingSet(corpus, Gate.flat(np.ones(1)), flat, final=True)
    files = [name for column, name in utterances.files.items() if column in ("vectors", "speakers")]
    with naming(" and ".join(files) or "training"):
        _check_data(data)
    if given.noise_whitening and not data.has_copies:
        warn("no utterances are marked as copies (utt2uniq), so there is no noise to whiten")
    data = data.weighted(*_align(data, settings))
    settings = replace(settings, n_components=data.gamma.shape[1])
    remedy = "fewer dimensions, fewer components or --shrink=none would need less"
    with memory_for(f"training on {size} vectors of dimension {dimension}", remedy):
        return _fitted(data, spared, given, settings)


def _fitted(
    data: TrainingSet, spared: HeldOut | None, given: TrainingSettings, settings: TrainingSettings
) -> MixtureBackend:
    """Search, fit, and calibrate: on the `spared` speakers if there are any, or else on folds."""
    searching, on_folds = settings.shrink == "auto", bool(settings.calibrated and not spared)
    folds = make_folds(data, narrow=not on_folds) if searching or on_folds else []
    if not folds and (searching or on_folds):
        warn(
            f"holding speakers out takes {MIN_SPEAKERS} with 2 or more recordings each; "
            "without that no setting is searched for, and the scores are raw"
        )
        settings = replace(settings, calibrated=False)
    if searching:
        settings = search(data, folds, given, settings)
        log.info("To train this model again: %s", " ".join(as_options(settings)))

    def last_fit(fold: Fold) -> tuple[MixtureBackend, HeldOut] | None:
        fitted = (fold.fit(settings), fold.held) if on_folds else None
        fold.data.forget()
        return fitted

    tested = list(filter(None, parallel_map(last_fit, folds)))
    del folds
    calibration = fit_stored_calibration(tested) if tested else None
    del tested
    backend = fit_backend(data, settings)
    data.forget()
    if spared and settings.calibrated:
        calibration = fit_stored_calibration([(backend, spared)])
    return replace(backend, calibration=calibration)


def _implied(given: TrainingSettings, utterances: Utterances) -> TrainingSettings:
    """Add the settings that follow from the others and from the data."""
    if utterances.posteriors is not None:
        size = utterances.posteriors.shape[1]
        check_components(size)
        if given.alignment not in (None, "posteriors"):
            raise InputError(f"posteriors are an alignment of their own, not {given.alignment!r}")
        if given.n_components not in (None, size):
            raise InputError(f"the posteriors have {size} weights, not {given.n_components}")
        given = replace(given, alignment="posteriors", n_components=size)
    elif given.alignment == "posteriors":
        raise InputError("the alignment 'posteriors' needs each utterance's posteriors")
    if given.gate == "learned" and given.alignment in ("hard", "posteriors"):
        raise InputError(f"the alignment {given.alignment!r} has no use for a learned gate")
    if given.snr_thresholds is not None:
        if given.alignment != "hard":
            raise InputError(
                "SNR thresholds belong to the hard decision: set the alignment to hard"
            )
        size = given.n_components or np.size(given.snr_thresholds) + 1
        limits = tuple(checked_thresholds(given.snr_thresholds, size).tolist())
        given = replace(given, n_components=size, snr_thresholds=limits)
    return given


def _with_recordings(corpus: Corpus) -> Corpus:
    """Where copies are all that shows how a speaker varies, they have to count as recordings."""
    n_recordings = corpus.recordings.max() + 1
    if n_recordings > corpus.n_speakers or n_recordings == len(corpus.speakers):
        return corpus
    warn(
        "all of each speaker's utterances are marked as copies of one recording "
        "(was utt2spk given as utt2uniq?), so the marks are ignored"
    )
    return Corpus(replace(corpus.utterances, originals=None), corpus.speakers)


def _check_data(data: TrainingSet) -> None:
    sizes = np.bincount(data.corpus.speakers)
    n_vectors, dimension = data.corpus.utterances.vectors.shape
    counts = f"{len(sizes)} speakers and {n_vectors} vectors"
    if len(sizes) < 2:
        raise InputError(f"training needs at least 2 speakers, but there are {counts}")
    if sizes.max() < 2:
        raise InputError(f"training needs speakers with 2 or more utterances; there are {counts}")
    within, between = data.pooled.covariances
    if not 1e-200 < np.trace(within + between) < 1e200:
        raise InputError("the vectors are all the same, or too large or small to compute with")
    if np.trace(within) <= 1e-6 * np.trace(between):
        raise InputError("each speaker's vectors are all the same, so nothing can be learnt")
    if n_vectors - len(sizes) < VECTORS_PER_DIMENSION * dimension:
        warn(
            f"{counts} are few for dimension {dimension} (within-speaker rank {rank(within)}); "
            "the rank is reduced or the covariance is shrunk to make up for it"
        )
    elif (found := rank(within)) < dimension:
        warn(
            f"the within-speaker covariance has rank {found} of {dimension} "
            "(constant or repeated dimensions?); it is floored"
        )
    if len(sizes) < CLUSTER_SPEAKERS or is_dominated(data.corpus.speakers):
        warn(
            f"of {counts}, one speaker has {sizes.max()}; a model of so few people can show "
            "their voices, so treat it as personal data"
        )
    if len(sizes) <= dimension:
        warn(
            f"there are fewer speakers ({len(sizes)}) than dimensions ({dimension}) need: "
            f"the between-speaker covariance has rank {len(sizes) - 1} at most, unless it is shrunk"
        )


def _align(data: TrainingSet, settings: TrainingSettings) -> tuple[Gate, Floats]:
    """The gate, and γ (n, K)."""
    utterances, size = data.corpus.utterances, settings.n_components or 1
    if size == 1:
        return Gate.flat(np.ones(1)), np.ones((len(utterances), 1))
    if settings.alignment in ("vector", "posteriors"):
        gamma = utterances.posteriors
        if gamma is None:
            gamma = _cluster_posteriors(data, preset_of(settings), size)
        return Gate.flat(gamma.mean(axis=0) + 1e-12), gamma
    if utterances.snr is None or np.isnan(utterances.snr).all():
        raise InputError("no training utterance has an SNR")
    known = utterances.snr[~np.isnan(utterances.snr)]
    gate = fit_gate(known, size)
    if len(gate.weights) < size:
        problem = f"the SNRs take only {len(gate.weights)} distinct values"
        if settings.snr_thresholds:
            raise InputError(f"{problem}, too few for {size} noise levels")
        warn(f"{problem}, so the model has that many components in place of {size}")
    elif np.percentile(known, 5) > _CLEAN_DB:
        warn(
            f"nearly all training speech is clean (above {_CLEAN_DB:g} dB), so no component "
            "learns noise; wav-add-noise makes noisy copies"
        )
    return gate, np.exp(gate.log_posteriors(utterances.snr))


def _cluster_posteriors(data: TrainingSet, preset: TrainingSettings, size: int) -> Floats:
    """γ (n, K) from the vectors alone, starting from slices along their main direction.

    It uses the preset's steps, so that γ is the same whatever the search goes on to choose.
    """
    for kind in (Centring, Whitening, LengthNormalisation, Lda):
        data = data.fit_step(preset, kind)[1]
    x, vectors = data.sample(1000, 10)[0], data.corpus.utterances.vectors
    main = np.linalg.eigh(np.atleast_2d(np.cov(x.T)))[1][:, -1]
    slices = np.array_split(np.argsort(x @ main), min(size, len(x)))
    means = np.array([x[rows].mean(axis=0) for rows in slices])
    floor = 0.01 * x.var(axis=0).mean()
    variances = np.tile(np.maximum(x.var(axis=0), floor), (len(means), 1))
    start = Gaussians(np.ones(len(means)) / len(means), means, variances)
    fit = fit_gaussians(x, np.ones(len(x)) / len(x), start, floor, 1e-3)[0]
    joints = [fit.log_joint(data.steps(vectors[rows])) for rows in blocks(len(vectors), 4096)]
    return np.exp(log_normalised(np.vstack(joints)))
