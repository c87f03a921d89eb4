"""Train a back end: settle the settings, check the data, align, search and fit."""

import logging
from dataclasses import replace

import numpy as np

from kaldi_mplda.arrays import Ints
from kaldi_mplda.errors import InputError, memory_for, naming, warn
from kaldi_mplda.limits import MAX_HELD_OUT_DIMENSION, check_components
from kaldi_mplda.linalg import VECTORS_PER_DIMENSION, has_full_rank, rank
from kaldi_mplda.model.backend import MixtureBackend, checked_thresholds
from kaldi_mplda.model.local_steps import CLUSTER_SPEAKERS
from kaldi_mplda.model.steps import Whitening
from kaldi_mplda.parallel import parallel_map
from kaldi_mplda.settings import PLAIN, TrainingSettings, as_options, preset_of
from kaldi_mplda.training.alignment import (
    Alignment,
    learned_alignment,
    snr_alignment,
    vector_alignment,
    warn_if_clean,
)
from kaldi_mplda.training.calibrating import fit_stored_calibration
from kaldi_mplda.training.corpus import Corpus
from kaldi_mplda.training.fitting import Trainer
from kaldi_mplda.training.held_out import MIN_SPEAKERS, Fold, HeldOut, make_folds, spare_speakers
from kaldi_mplda.training.quality_fit import fit_quality
from kaldi_mplda.training.search import search
from kaldi_mplda.utterances import Utterances

log = logging.getLogger(__name__)


def needs_snr(given: TrainingSettings) -> bool:
    return given.alignment in (None, "snr", "hard") and given.n_components != 1


def train(
    utterances: Utterances, speakers: Ints, given: TrainingSettings, missing_snr: str
) -> MixtureBackend:
    """`speakers` numbers each utterance's speaker from 0. `given` holds what the user chose."""
    given = _implied(given, utterances)
    settings = given.over(_defaults(given))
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
    utterances = replace(utterances, snr=utterances.snr if needs_snr(given) else None, counts=None)
    corpus = _with_recordings(Corpus(utterances, speakers, bool(settings.balanced)))
    corpus, spared = spare_speakers(corpus) if settings.calibrated else (corpus, None)
    if spared:
        log.info("Holding %d speakers out, to calibrate on.", spared.corpus.n_speakers)
    trainer = Trainer(corpus)
    files = [name for column, name in utterances.files.items() if column in ("vectors", "speakers")]
    with naming(" and ".join(files) or "training"):
        _check_data(trainer)
    if given.noise_whitening and not corpus.has_copies:
        warn("no utterances are marked as copies (utt2uniq), so there is no noise to whiten")
    remedy = "fewer dimensions, fewer components or --shrink=none would need less"
    with memory_for(f"training on {size} vectors of dimension {dimension}", remedy):
        return replace(_fitted(trainer, spared, given, settings), extractor=utterances.extractor)


def _defaults(given: TrainingSettings) -> TrainingSettings:
    """The preset's values, and what our best system adds to them unless `shrink` is "none"."""
    preset = preset_of(given)
    if (given.shrink or preset.shrink) == "none":
        return preset
    if given.preset == "paper":
        return replace(preset, shrink="auto")
    return replace(
        preset,
        covariance="full" if given.alignment == "hard" else "shared",
        gate="learned" if given.alignment in (None, "vector") else "plain",
        calibrated=given.n_components != 1,  # One component is asked for in order to export it.
        balanced=True,
    )


def _fitted(
    trainer: Trainer, spared: HeldOut | None, given: TrainingSettings, settings: TrainingSettings
) -> MixtureBackend:
    """Search, fit, and calibrate: on the `spared` speakers if there are any, or else on folds."""
    alignment = _align(trainer, settings)
    settings = replace(settings, n_components=alignment.gamma.shape[1])
    searching, on_folds = settings.shrink == "auto", bool(settings.calibrated and not spared)
    folds = make_folds(trainer.corpus) if searching or on_folds else []
    if not folds and (searching or on_folds):
        warn(
            f"holding speakers out takes {MIN_SPEAKERS} with 2 or more recordings each; "
            "without that no setting is searched for, and the scores are raw"
        )
        settings, given = (replace(own, calibrated=False) for own in (settings, given))
    if searching:
        settings = search(trainer.corpus, folds, given, settings)
        log.info("To train this model again: %s", " ".join(as_options(settings)))

    def fitted(fold: Fold) -> tuple[MixtureBackend, HeldOut]:
        return fold.trainer.fit(settings, alignment.take(fold.rows)), fold.held

    tested = parallel_map(fitted, folds if on_folds else [])
    del folds
    backend = trainer.fit(settings, alignment)
    tested += [(backend, spared)] if spared and settings.calibrated else []
    return replace(backend, calibration=fit_stored_calibration(tested) if tested else None)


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
    return replace(corpus, utterances=replace(corpus.utterances, originals=None))


def _check_data(trainer: Trainer) -> None:
    sizes = np.bincount(trainer.corpus.speakers)
    n_vectors, dimension = trainer.corpus.utterances.vectors.shape
    counts = f"{len(sizes)} speakers and {n_vectors} vectors"
    if len(sizes) < 2:
        raise InputError(f"training needs at least 2 speakers, but there are {counts}")
    if sizes.max() < 2:
        raise InputError(f"training needs speakers with 2 or more utterances; there are {counts}")
    within, between = trainer.raw.pooled.covariances
    if not 1e-200 < np.trace(within + between) < 1e200:
        raise InputError("the vectors are all the same, or too large or small to compute with")
    if np.trace(within) <= 1e-6 * np.trace(between):
        raise InputError("each speaker's vectors are all the same, so nothing can be learnt")
    if n_vectors - len(sizes) < VECTORS_PER_DIMENSION * dimension:
        warn(
            f"{counts} are few for dimension {dimension} (within-speaker rank {rank(within)}); "
            "the rank is reduced or the covariance is shrunk to make up for it"
        )
    elif not has_full_rank(within):
        warn(
            f"the within-speaker covariance has rank {rank(within)} of {dimension} "
            "(constant or repeated dimensions?); it is floored"
        )
    weights = np.bincount(trainer.corpus.speakers, trainer.corpus.weights)
    if len(sizes) < CLUSTER_SPEAKERS or 2 * weights.max() > weights.sum():
        warn(
            f"of {counts}, one speaker has {sizes.max()}; a model of so few people can show "
            "their voices, so treat it as personal data"
        )
    if len(sizes) <= dimension:
        warn(
            f"there are fewer speakers ({len(sizes)}) than dimensions ({dimension}) need: "
            f"the between-speaker covariance has rank {len(sizes) - 1} at most, unless it is shrunk"
        )


def _align(trainer: Trainer, settings: TrainingSettings) -> Alignment:
    corpus, size = trainer.corpus, settings.n_components or 1
    if size == 1:
        return Alignment.single(len(corpus))
    if corpus.utterances.snr is not None:
        warn_if_clean(corpus.utterances.snr)
    if corpus.utterances.posteriors is not None:
        alignment = Alignment.given(corpus.utterances.posteriors)
    elif settings.gate == "learned":
        stats = trainer.raw.pooled
        whitening = Whitening.fit(*stats.covariances, stats.freedom, PLAIN.whitening_shrink or 0)
        quality = fit_quality(corpus.sample, stats.means[0], whitening.matrix)
        alignment = learned_alignment(corpus.utterances, quality, stats.means[0], size)
    elif settings.alignment == "vector":
        # The preset's steps make γ the same, whatever the search goes on to choose.
        alignment = vector_alignment(corpus, trainer.reduced(preset_of(settings)).steps, size)
    else:
        alignment = snr_alignment(corpus.utterances, settings)
    counts = alignment.gamma.sum(axis=0)
    enough = VECTORS_PER_DIMENSION * min(
        corpus.utterances.vectors.shape[1], settings.lda_dim or np.inf
    )
    for k in np.flatnonzero(counts < enough) if len(counts) > 1 else ():
        warn(f"component {k + 1} has only about {counts[k]:.0f} vectors, so it borrows from others")
    return alignment
