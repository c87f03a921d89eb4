"""Find the speakers of unlabelled vectors that may come from another domain, and its centre."""

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, blocks, group_means, sample_rows
from kaldi_mplda.inference.clustering import find_speakers, recordings_of
from kaldi_mplda.inference.scorer import Scorer
from kaldi_mplda.linalg import gram
from kaldi_mplda.model.backend import Backend
from kaldi_mplda.parallel import parallel_map
from kaldi_mplda.utterances import Utterances

_SAMPLE = 2000
_RATIOS = 0.7, 1.6  # between these, the change goes from none to certain


def mean_vector(vectors: Floats) -> Floats:
    sums = parallel_map(
        lambda rows: vectors[rows].sum(axis=0, dtype=float), blocks(len(vectors), 4096)
    )
    return np.sum(sums, axis=0) / len(vectors)


def domain_change(
    scorer: Scorer, utterances: Utterances, mean: Floats, speakers: Ints | None = None
) -> float:
    """From 0 if the choice of speakers explains where their mean lies, to 1 if it clearly does not.

    This is an F test in the model's own metric. A few speakers are seldom a fair draw, so the
    fewer they are, the more it takes.
    """
    items = recordings_of(utterances)[1] if speakers is None else utterances
    backend, rows = scorer.backend, sample_rows(len(items), _SAMPLE)
    has_copies, items = len(items) < len(utterances), items.take(rows)
    if speakers is None:
        # About the old centre, strangers of a new domain merge; about their own, a few split.
        # Copies that are not marked split a speaker too, so the threshold is then lower.
        halfway = scorer.with_settings(mean=moved_centre(backend, mean, 0.5))
        numbers = find_speakers(halfway, items, threshold=0.5 if has_copies else 0)
    else:
        numbers = np.unique(speakers[rows], return_inverse=True)[1]
    mixture, prior = backend.mixture, backend.gate.weights
    total = np.tensordot(prior, gram(mixture.loadings) + mixture.residuals, 1)
    people = group_means(backend.preprocessing.quick(items.vectors), numbers)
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
    scorer: Scorer, utterances: Utterances, threshold: float | None, n_speakers: int | None
) -> Ints:
    """Speaker numbers. With no threshold or mean to honour, a new domain is centred first."""
    if threshold is None and scorer.settings.mean is None and not scorer.backend.is_cosine:
        mean = mean_vector(utterances.vectors)
        change = domain_change(scorer, utterances, mean)
        scorer = scorer.with_settings(mean=moved_centre(scorer.backend, mean, change))
    return find_speakers(scorer, utterances, threshold, n_speakers)
