"""Train a system: settle the recipe, check the data, align, and fit."""

import logging
from dataclasses import replace

import numpy as np

from kaldi_mplda.arrays import Floats, Ints
from kaldi_mplda.errors import InputError, warn
from kaldi_mplda.limits import check_components
from kaldi_mplda.model.checks import check_snr
from kaldi_mplda.model.em import VECTORS_PER_DIMENSION, scarcity
from kaldi_mplda.model.fitting import Fitter, whitening
from kaldi_mplda.model.gate import Gate, fit_gate
from kaldi_mplda.model.gaussians import cluster_posteriors
from kaldi_mplda.model.hard_decision import checked_thresholds
from kaldi_mplda.model.preprocessing import rank
from kaldi_mplda.model.selection import select
from kaldi_mplda.model.system import System
from kaldi_mplda.model.training_set import TrainingSet
from kaldi_mplda.model.utterances import Utterances
from kaldi_mplda.parallel import serial_blas
from kaldi_mplda.recipe import PAPER, PLAIN, Recipe

log = logging.getLogger(__name__)

_CLEAN_DB = 20.0


def needs_snr(given: Recipe) -> bool:
    return given.alignment in (None, "snr", "hard") and given.n_components != 1


def train(utterances: Utterances, speakers: Ints, given: Recipe, missing_snr: str) -> System:
    """`speakers` numbers each utterance's speaker from 0. `given` holds what the user chose."""
    given = _implied(given, utterances)
    recipe = given.over(PAPER if given.preset == "paper" else PLAIN)
    if needs_snr(given):
        check_snr(utterances, missing_snr)
    data = TrainingSet(utterances, speakers)
    with serial_blas():
        _check_data(data)
        gate, gamma = _align(data, recipe)
        recipe = replace(recipe, n_components=len(gate.weights))
        if recipe.shrink == "auto":
            recipe = select(data, gate, gamma, given, recipe)
            log.info("To train this model again: %s", " ".join(recipe.as_options()))
        return _fit(data, gate, gamma, recipe)


def _implied(given: Recipe, utterances: Utterances) -> Recipe:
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
    if given.snr_thresholds is not None:
        if given.alignment != "hard":
            raise InputError(
                "SNR thresholds belong to the hard decision: set the alignment to hard"
            )
        size = given.n_components or len(given.snr_thresholds) + 1
        checked_thresholds(np.array(given.snr_thresholds, float), size)
        given = replace(given, n_components=size)
    return given


def _check_data(data: TrainingSet) -> None:
    sizes = np.bincount(data.speakers)
    n_vectors, dimension = data.utterances.vectors.shape
    counts = f"{len(sizes)} speakers and {n_vectors} vectors"
    if len(sizes) < 2:
        raise InputError(f"training needs at least 2 speakers, but there are {counts}")
    if sizes.max() < 2:
        raise InputError(f"training needs speakers with 2 or more utterances; there are {counts}")
    within, between = data.raw()[1].covariances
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
    if len(sizes) <= dimension:
        warn(
            f"there are fewer speakers ({len(sizes)}) than dimensions ({dimension}) need: "
            f"the between-speaker covariance has rank {len(sizes) - 1} at most, unless it is shrunk"
        )


def _align(data: TrainingSet, recipe: Recipe) -> tuple[Gate, Floats]:
    """The gate, and γ (n, K)."""
    utterances, size = data.utterances, recipe.n_components or 1
    if size == 1:
        return Gate.flat(np.ones(1)), np.ones((len(utterances), 1))
    if recipe.alignment in ("vector", "posteriors"):
        gamma = utterances.posteriors
        if gamma is None:
            gamma = cluster_posteriors(utterances.vectors, whitening(data, recipe), size)
        return Gate.flat(gamma.mean(axis=0) + 1e-12), gamma
    if utterances.snr is None or np.isnan(utterances.snr).all():
        raise InputError("no training utterance has an SNR")
    known = utterances.snr[~np.isnan(utterances.snr)]
    gate = fit_gate(known, size)
    if len(gate.weights) < size:
        problem = f"the SNRs take only {len(gate.weights)} distinct values"
        if recipe.snr_thresholds:
            raise InputError(f"{problem}, too few for {size} noise levels")
        warn(f"{problem}, so the model has that many components in place of {size}")
    elif np.percentile(known, 5) > _CLEAN_DB:
        warn(
            f"nearly all training speech is clean (above {_CLEAN_DB:g} dB), so no component "
            "learns noise; wav-add-noise makes noisy copies"
        )
    return gate, np.exp(gate.log_posteriors(utterances.snr))


def _fit(data: TrainingSet, gate: Gate, gamma: Floats, recipe: Recipe) -> System:
    fitter = Fitter(data, gate, gamma, final=True)
    if recipe.n_components != 1:
        for k in np.flatnonzero(scarcity(fitter.statistics(recipe, single=False))):
            warn(
                f"component {k + 1} has only about {gamma[:, k].sum():.0f} vectors, "
                "so it borrows from the others"
            )
    return fitter.system(recipe)
