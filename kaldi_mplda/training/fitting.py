"""Fit a back end to a corpus, once every setting has been chosen."""

from dataclasses import dataclass, replace

import numpy as np

from kaldi_mplda.arrays import Bools, Floats, sample_rows
from kaldi_mplda.errors import warn
from kaldi_mplda.linalg import gram, square_root
from kaldi_mplda.model.backend import HardDecision, MixtureBackend
from kaldi_mplda.model.local_steps import Crowding, LocalCentring, LocalWhitening
from kaldi_mplda.model.mixture import FullMixture, Mixture
from kaldi_mplda.model.preprocessing import Preprocessing
from kaldi_mplda.model.steps import Centring, Lda, LengthNormalisation, Power, Step, Whitening
from kaldi_mplda.parallel import cached_property
from kaldi_mplda.scoring.checks import training_ranges
from kaldi_mplda.settings import TrainingSettings
from kaldi_mplda.training.alignment import Alignment
from kaldi_mplda.training.corpus import Corpus
from kaldi_mplda.training.em import run_em
from kaldi_mplda.training.shared_em import fit_shared
from kaldi_mplda.training.shrinkage import shrink
from kaldi_mplda.training.statistics import Statistics

_LEVEL_COHORT = 2000  # The hard decision's Z-norm has this many impostors at each level.
# A level with fewer vectors uses those of all levels, since its mean and covariance would reveal
# individual speakers.
_LEVEL_VECTORS = 100


@dataclass(frozen=True, eq=False)
class Stage:
    """A corpus after some preprocessing `steps`. Each statistic is gathered at first use."""

    corpus: Corpus
    steps: Preprocessing

    def then(self, *steps: Step) -> "Stage":
        return Stage(self.corpus, Preprocessing((*self.steps, *steps)))

    def statistics(self, gamma: Floats) -> Statistics:
        """The statistics of components among which the utterances are shared by `gamma` (n, K)."""
        return self.corpus.gather(self.steps, gamma * self.corpus.weights[:, None])

    @cached_property
    def pooled(self) -> Statistics:
        """The statistics of a single component."""
        return self.statistics(np.ones((1, 1)))

    @cached_property
    def noise(self) -> Floats | None:
        """The covariance among the copies of a recording, if there are any."""
        return self.corpus.noise_covariance(self.steps)


class Trainer:
    """Fits back ends to one corpus. Settings that preprocess alike share their statistics."""

    def __init__(self, corpus: Corpus) -> None:
        self.corpus, self.raw = corpus, Stage(corpus, Preprocessing())
        self._stages: dict[tuple[float | None, ...], Stage] = {}

    def fit(self, settings: TrainingSettings, alignment: Alignment) -> MixtureBackend:
        normalised, stage = self._normalised(settings), self.reduced(settings)
        lda = stage.steps.steps[len(normalised.steps.steps) :]
        steps = *normalised.steps, *_corrections(normalised, settings), *lda
        single, chain = alignment.gamma.shape[1] == 1, Preprocessing(steps)
        kind, pooling = "snr" if single else settings.alignment or "snr", settings.pooling or ""
        ranges = training_ranges(chain, self.corpus.utterances)
        if kind == "hard":
            levels = [alignment.gamma.argmax(axis=1) == k for k in range(len(alignment.gate.means))]
            mixture = FullMixture.side_by_side(
                [_level_plda(stage, own, settings) for own in levels]
            )
            thresholds = np.array(settings.snr_thresholds or alignment.gate.boundaries(), float)
            cohorts = tuple(_level_cohort(self.corpus.utterances.vectors, own) for own in levels)
            parts = chain, mixture, alignment.gate, kind, pooling, ranges
            return HardDecision(*parts, thresholds, cohorts, settings=settings)
        stats = stage.pooled if single else stage.statistics(alignment.gamma)
        return MixtureBackend(
            *(chain, _mixture(stage, stats, settings), alignment.gate, kind, pooling, ranges),
            settings=settings,
            quality=alignment.quality,
            learned_gate=alignment.quality is not None,
        )

    def reduced(self, settings: TrainingSettings) -> Stage:
        """The corpus as EM sees it, which is after the LDA if there is one."""
        stage = self._normalised(settings)
        if not settings.lda_dim:
            return stage
        size = min(settings.lda_dim, self.corpus.n_speakers - 1)
        return stage.then(Lda.fit(*stage.pooled.covariances, stage.pooled.freedom, size))

    def _normalised(self, settings: TrainingSettings) -> Stage:
        """The corpus after the power, the whitening, length normalisation and local centring."""
        noise_weight = settings.noise_whitening if self.corpus.has_copies else 0
        key: tuple[float | None, ...] = (
            settings.power,
            settings.mean_shrink,
            settings.whitening_shrink,
            noise_weight,
        )
        if key not in self._stages:
            self._stages[key] = self._whitened(settings).then(LengthNormalisation())
        stage, share = self._stages[key], settings.local_centring
        if share and (key := (*key, share)) not in self._stages:
            sample = self.corpus.preprocessed_sample(stage.steps)
            self._stages[key] = stage.then(LocalCentring.fit(*sample, share))
        return self._stages[key]

    def _whitened(self, settings: TrainingSettings) -> Stage:
        source, mean = self.raw, self.raw.pooled.means[0]
        stage = self.raw.then(Centring(mean))
        if settings.power != 1 or settings.mean_shrink:
            power = Power(np.array([settings.power], float), mean, 0 * mean)
            source = self.raw if power.only_shifts else stage.then(power)
            offset = source.pooled.denoised(source.pooled.means[0], settings.mean_shrink or 0)
            stage = stage.then(replace(power, offset=offset))
        within, between = source.pooled.covariances
        if settings.noise_whitening and source.noise is not None:
            within = within + settings.noise_whitening * source.noise
        freedom, share = source.pooled.freedom, settings.whitening_shrink or 0
        return stage.then(Whitening.fit(within, between, freedom, share))


def _mixture(stage: Stage, stats: Statistics, settings: TrainingSettings) -> Mixture:
    noise: Floats | float = 0
    if settings.noise_boost:
        # Without copies, the within-speaker covariance stands in for that of the noise.
        noise = settings.noise_boost * (
            stats.covariances[0] if stage.noise is None else stage.noise
        )
    if settings.covariance == "shared":
        return fit_shared(stats, noise, settings)
    return shrink(run_em(stats, settings), stats, noise, settings)


def _corrections(stage: Stage, settings: TrainingSettings) -> tuple[Step, ...]:
    """Fit local whitening and crowding, which the mixture itself is trained without."""
    steps: list[Step | None] = []
    if settings.local_whitening or settings.crowding:
        y, speakers = stage.corpus.preprocessed_sample(stage.steps)
    if strength := settings.local_whitening:
        plda = run_em(stage.pooled, settings)
        steps.append(LocalWhitening.fit(y, speakers, plda, strength))
    if strength := settings.crowding:
        shrunk = _mixture(stage, stage.pooled, settings).shared
        steps.append(Crowding.fit(y, speakers, shrunk, strength, settings.crowding_own or 0))
    return tuple(filter(None, steps))


def _level_plda(stage: Stage, level: Bools, settings: TrainingSettings) -> FullMixture:
    """The PLDA of one noise level, or of all the data if that level cannot train one."""
    if (np.bincount(stage.corpus.speakers[level]) > 1).sum() < 2:
        warn("a noise level lacks speakers with 2 or more utterances; its PLDA uses all levels")
        return _mixture(stage, stage.pooled, settings).full
    return _mixture(stage, stage.statistics(level[:, None] * 1.0), settings).full


def _level_cohort(vectors: Floats, level: Bools) -> Floats:
    """Synthetic impostors for Z-norm, with the mean and covariance of a level's raw vectors."""
    rows = np.flatnonzero(level if level.sum() >= _LEVEL_VECTORS else np.ones_like(level))
    x = vectors[rows[sample_rows(len(rows), 10 * _LEVEL_COHORT)]].astype(float)
    half = np.random.default_rng(0).standard_normal((_LEVEL_COHORT // 2, x.shape[1]))
    half = half @ square_root(gram((x - x.mean(axis=0)).T) / len(x))
    return x.mean(axis=0) + np.vstack([half, -half])
