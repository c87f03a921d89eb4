"""A model's preprocessing and covariances after the evidence of a new domain's speakers."""

from dataclasses import replace
from functools import reduce

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, group_sums
from kaldi_mplda.linalg import (
    VARIANCE_FLOOR,
    diagonalise,
    floored,
    gram,
    inverse_root,
    spectrum,
    toward_isotropy,
)
from kaldi_mplda.model.backend import MixtureBackend
from kaldi_mplda.model.local_steps import Crowding, LocalCentring
from kaldi_mplda.model.mixture import FullMixture, SharedMixture
from kaldi_mplda.model.preprocessing import Preprocessing
from kaldi_mplda.model.steps import LengthNormalisation, LinearStep, Step, Whitening
from kaldi_mplda.scoring.scorer import kernel_of
from kaldi_mplda.settings import PLAIN, TrainingSettings
from kaldi_mplda.training.corpus import Corpus
from kaldi_mplda.training.pseudo_labels import COMPONENT_PRIOR
from kaldi_mplda.training.shared_em import DiagonalStatistics, em_step
from kaldi_mplda.training.shrinkage import shrunk_means
from kaldi_mplda.training.statistics import Statistics

# For each dimension, the old within-speaker covariance is worth this many recordings, and the old
# between-speaker covariance this many speakers.
_WITHIN_PRIOR, _BETWEEN_PRIOR = 0.5, 1.0


def posterior(
    old: MixtureBackend, corpus: Corpus, guesses: list[Ints], change: float, certainty: float
) -> MixtureBackend:
    """The speakers of `corpus` may be any of the `guesses`, and `change` scales every move.

    Guesses that have no `certainty` gather recordings by their noise as much as by their speaker,
    and so understate how a voice varies. That covariance then moves half as far.
    """
    settings, prior, weights = old.settings.over(PLAIN), old.mixture.full, old.gate.weights
    firsts = np.unique(corpus.recordings, return_index=True)[1]
    guesses, dimension = [guess[firsts] for guess in guesses], prior.means.shape[1]
    n_speakers = np.mean([guess.max() + 1 for guess in guesses])
    freedom = len(firsts) - n_speakers
    share = (1 + certainty) / 2 * change * freedom / (freedom + _WITHIN_PRIOR * dimension)
    between_share = change * n_speakers / (n_speakers + _BETWEEN_PRIOR * dimension)

    steps = Preprocessing(
        tuple(_faded(step, share) for step in old.preprocessing if not isinstance(step, Crowding))
    )
    stats = corpus.gather(steps, corpus.weights[:, None], corpus.recordings)
    within = _covariances(stats, guesses, settings.noise_whitening or 0)[0]
    whitening = _whitening(steps, within, share, settings.whitening_shrink or 0)
    total = np.tensordot(weights, prior.residuals + gram(prior.loadings), 1)
    whitening *= np.sqrt(np.trace(total) / np.trace(whitening @ total @ whitening.T))
    steps, prior = _followed_by(steps, whitening), prior.projected(whitening)

    gamma = kernel_of(old).gate_weights(corpus.utterances) * corpus.weights[:, None]
    stats = corpus.gather(steps, gamma, corpus.recordings)
    within, between = _covariances(stats, guesses, settings.noise_boost or 0)
    within = toward_isotropy(within, settings.residual_shrink or 0)
    values, axes = spectrum(between)
    between = gram(axes * np.sqrt(values))
    old_within, old_between = (
        np.tensordot(weights, c, 1) for c in (prior.residuals, gram(prior.loadings))
    )
    # The size of the speaker covariance is one number, so it is learnt sooner than its shape.
    old_between *= 1 + share * (np.trace(between) / (np.trace(old_between) + 1e-300) - 1)
    pooled = (
        old_within + share * (within - old_within),
        old_between + between_share * (between - old_between),
    )
    mixture = _components(
        prior, weights, pooled, stats.merged(corpus.speakers[firsts]), change, settings
    )
    return replace(old, preprocessing=steps, mixture=mixture)


def _covariances(
    stats: Statistics, guesses: list[Ints], noise_weight: float
) -> tuple[Floats, Floats]:
    """The within- and between-speaker covariances, as means over the guesses of who is who.

    `stats` and each guess have a row for each recording. What its copies differ by is certain,
    whoever is who, and `noise_weight` times as much of it is added for noise that was not seen.
    """
    weights, sums, scatter = (
        stats.counts.sum(axis=1),
        stats.sums.sum(axis=0),
        stats.scatters.sum(axis=0),
    )

    def explained(groups: Ints) -> tuple[Floats, float]:
        """The scatter of the groups' means, and the degrees of freedom that they use up."""
        counts = np.bincount(groups, weights)
        scaled = group_sums(sums, groups) / np.sqrt(counts, dtype=sums.dtype)[:, None]
        return gram(scaled.T).astype(float), (np.bincount(groups, weights**2) / counts).sum()

    by_recording = explained(np.arange(len(weights)))[0]
    by_speaker, used = (
        np.mean(part, axis=0) for part in zip(*map(explained, guesses), strict=True)
    )
    noise = (scatter - by_recording) / weights.sum()
    within = (by_recording - by_speaker) / max(weights.sum() - used, 1) + noise
    return within + noise_weight * noise, scatter / weights.sum() - within


def _whitening(steps: Preprocessing, within: Floats, share: float, shrink: float) -> Floats:
    """What to multiply the output of `steps` by, to whiten it this share of the way by `within`.

    As in training, `within` is first shrunk toward what is isotropic in the raw vectors.
    """
    matrices = [step.matrix for step in steps if isinstance(step, LinearStep)]
    isotropic, size = gram(reduce(np.matmul, reversed(matrices))), len(within)
    within = within + shrink * (
        np.trace(np.linalg.solve(isotropic, within)) / size * isotropic - within
    )
    return inverse_root(floored(toward_isotropy(within, 1 - share), VARIANCE_FLOOR))


def _components(
    prior: FullMixture,
    weights: Floats,
    pooled: tuple[Floats, Floats],
    stats: Statistics,
    change: float,
    settings: TrainingSettings,
) -> SharedMixture:
    """Components with the shape of the `pooled` covariances, and a mean and two sizes of their own.

    Each learns those from its own vectors, so noisy copies teach the noisy components.
    """
    psi, basis = diagonalise(*pooled)
    ones, totals = np.ones_like(prior.means), stats.counts.sum(axis=0)
    start = SharedMixture(basis, stats.means @ basis, np.sqrt(psi) * ones, ones)
    fitted = em_step(DiagonalStatistics.of(stats, basis), start, tie_loadings=1, tie_residuals=1)
    trust = change * totals / (totals + COMPONENT_PRIOR)

    def sizes(before: Floats, after: Floats) -> Floats:
        """The new vectors say how the components that they fill compare, and no more."""
        after = after * (totals @ before) / (totals @ after + 1e-300)
        return (before + trust * (after - before)) / (weights @ before + 1e-300)

    loadings = sizes(
        np.linalg.norm(prior.loadings, axis=(1, 2)), np.linalg.norm(fitted.loadings, axis=1)
    )
    residuals = sizes(np.einsum("kdd->k", prior.residuals), fitted.residuals.sum(axis=1))
    means = shrunk_means(stats, np.trace(pooled[0]) * residuals, settings)
    means = prior.means + trust[:, None] * (means - prior.means)
    used = np.arange(len(psi)) < (settings.n_factors or len(psi))
    return SharedMixture(
        basis,
        means @ basis,
        np.outer(loadings, used * np.sqrt(psi)),
        np.outer(residuals, 1 + ~used * psi),
    )


def _faded(step: Step, share: float) -> Step:
    """The old domain's clusters of speakers count for less, the more the new one is trusted."""
    return (
        replace(step, shifts=(1 - share) * step.shifts) if isinstance(step, LocalCentring) else step
    )


def _followed_by(steps: Preprocessing, whitening: Floats) -> Preprocessing:
    """The steps and then a whitening, which joins their last one so that the list does not grow."""
    *first, before, last = steps
    if isinstance(last, LinearStep):
        return Preprocessing((*first, before, replace(last, matrix=whitening @ last.matrix)))
    if isinstance(before, Whitening) and isinstance(last, LengthNormalisation):
        return Preprocessing((*first, Whitening(whitening @ before.matrix), last))
    return Preprocessing((*steps, Whitening(whitening), LengthNormalisation()))
