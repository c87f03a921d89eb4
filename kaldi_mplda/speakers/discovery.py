"""Find the speakers of unlabelled vectors that may come from another domain, and its centre."""

from dataclasses import dataclass

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, blocks, group_means, sample_rows
from kaldi_mplda.linalg import gram
from kaldi_mplda.model.backend import Backend, MixtureBackend
from kaldi_mplda.parallel import parallel_map
from kaldi_mplda.scoring.scorer import Scorer
from kaldi_mplda.speakers.clustering import find_speakers, recordings_of
from kaldi_mplda.utterances import Utterances, is_dominated

_SAMPLE = 2000
_RATIOS = 0.7, 1.6  # between these, the change goes from none to certain
_FEW_CLUSTERS = 8
# A crowd that has moved spreads about its own mean nearly as widely as the training data do, which
# one speaker does not, and that mean lies far off. Both are ratios of squared lengths.
_CROWD_SPREAD, _FAR_SHIFT = 0.85, 0.4


@dataclass(frozen=True, eq=False)
class Domain:
    """Where some vectors lie.

    Attributes:
        mean: (D,) of the raw vectors.
        even_mean: (D,) if one speaker seems to have most of them, that of the speakers' means.
        change: from 0 if the choice of speakers explains the mean, to 1 if it clearly does not.
    """

    mean: Floats
    even_mean: Floats | None
    change: float

    @classmethod
    def of(cls, scorer: Scorer, utterances: Utterances, speakers: Ints | None = None) -> "Domain":
        """Without `speakers`, it finds them roughly in a sample."""
        backend, mean = scorer.backend.trained("to centre"), _mean_vector(utterances.vectors)
        items = recordings_of(utterances)[1] if speakers is None else utterances
        # Copies that are not marked split a speaker, so the threshold is then lower.
        threshold = 0.5 if len(items) < len(utterances) else 0
        rows = sample_rows(len(items), _SAMPLE)
        items = items.take(rows)

        def found(share: float, threshold: float | None = threshold) -> Ints:
            moved = scorer.with_settings(mean=moved_centre(backend, mean, share))
            return find_speakers(moved, items, threshold)

        numbers: Ints
        if speakers is not None:
            numbers = np.unique(speakers[rows], return_inverse=True)[1]
        else:
            # About the old centre, strangers of a new domain merge; about their own, a few split.
            numbers = found(0.5)
            if numbers.max() + 1 < _FEW_CLUSTERS and _is_far_crowd(backend, utterances.vectors):
                crowd = found(1)
                numbers = crowd if crowd.max() + 1 >= _FEW_CLUSTERS else numbers
        even = group_means(items.vectors, numbers).mean(axis=0) if is_dominated(numbers) else None
        change = _change(backend, items.vectors, numbers)
        if speakers is None and 0 < change < 1:
            # The evidence grows with the count of speakers, which a fixed threshold puts too low in
            # a new domain, and a fitted one too high in the old.
            change = (change + _change(backend, items.vectors, found(0.5, None))) / 2
        return cls(mean, even, change)


def _mean_vector(vectors: Floats) -> Floats:
    def total(rows: slice) -> Floats:
        return vectors[rows].sum(axis=0, dtype=float)

    return np.sum(parallel_map(total, blocks(len(vectors), 4096)), axis=0) / len(vectors)


def _is_far_crowd(backend: MixtureBackend, vectors: Floats) -> bool:
    y = backend.preprocessing.whiten(vectors[sample_rows(len(vectors), _SAMPLE)])
    spread, shift = y.var(axis=0).sum(), (y.mean(axis=0) ** 2).sum()
    return bool(spread > _CROWD_SPREAD * backend.ranges[1].prod() and shift > _FAR_SHIFT * spread)


def _change(backend: MixtureBackend, vectors: Floats, speakers: Ints) -> float:
    """An F test in the model's own metric.

    A few speakers are seldom a fair draw, so the fewer they are, the more it takes.
    """
    mixture, prior = backend.mixture.full, backend.gate.weights
    total = np.tensordot(prior, gram(mixture.loadings) + mixture.residuals, 1)
    people = group_means(backend.preprocessing.quick(vectors), speakers)
    people = np.linalg.solve(np.linalg.cholesky(total), (people - prior @ mixture.means).T).T
    shift = people.mean(axis=0)
    people -= shift
    # Half an imaginary speaker of the model's own spread keeps this sound for a single real one.
    spread = ((people**2).sum() + len(total) / 2) / (len(people) - 0.5)
    # Clusters that are one speaker's sessions lie alike, and so span fewer directions.
    overlap = (gram(people.T) ** 2).sum() / ((people**2).sum() ** 2 + 1e-300) - 1 / len(total)
    count = min(len(people), 1 + 1 / max(overlap, 1e-9))
    ratio = count * shift @ shift / spread / (1.1 + 4 / count + 10 / count**2)
    return float(np.interp(ratio, _RATIOS, (0, 1)))


def moved_centre(backend: Backend, mean: Floats, share: float) -> Floats:
    centre = backend.preprocessing.centre
    return centre + share * (mean - centre)


def cluster(
    scorer: Scorer,
    utterances: Utterances,
    threshold: float | None,
    n_speakers: int | None,
    recentre: bool,
) -> Ints:
    """Speaker numbers. With no threshold or mean to honour, a new domain is centred first."""
    if recentre and threshold is None and isinstance(scorer.backend, MixtureBackend):
        domain = Domain.of(scorer, utterances)
        scorer = scorer.with_settings(mean=moved_centre(scorer.backend, domain.mean, domain.change))
    return find_speakers(scorer, utterances, threshold, n_speakers)
