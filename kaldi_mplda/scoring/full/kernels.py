"""The kernel of a mixture with full covariances, for all pairs and for listed ones.

score = log Σ_terms exp(enrolment features · test features + biases)
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from kaldi_mplda.arrays import Floats, Ints, blocks, group_rows, group_sums
from kaldi_mplda.linalg import log_sum_exp, row_dots
from kaldi_mplda.model.bases import Bases
from kaldi_mplda.model.preprocessing import Preprocessing
from kaldi_mplda.parallel import cached_property, parallel_map
from kaldi_mplda.scoring import kernel
from kaldi_mplda.scoring.full import preparation
from kaldi_mplda.scoring.full.preparation import Features, Prepared
from kaldi_mplda.scoring.full.speaker_models import (
    KnownFactor,
    OneVector,
    SpeakerModel,
    round_blends,
)
from kaldi_mplda.scoring.kernel import IMPOSSIBLE, Group, Kernel, Part
from kaldi_mplda.utterances import Speakers, Utterances

_PAIR_ROWS = 1 << 15


class FullKernel(Kernel):
    @property
    def bases(self) -> Bases:
        return self.backend.mixture.full.bases

    def single_group(self, part: Prepared, rows: Ints) -> Group:
        self.bases.prepare({(s, t) for s in part.components for t in range(len(self.bases.means))})
        return _Group(rows, [OneVector(part, j) for j in range(len(part.components))], self.bases)

    def mean_group(self, part: Prepared, rows: Ints, counts: Floats) -> Group:
        bases, models = self.bases, list[SpeakerModel]()
        for j, k in enumerate(part.components):
            linear = counts[:, None] * part.project(j, bases.projections[k])
            blend = np.eye(len(bases.means))[k]
            models.append(KnownFactor(bases, blend, counts, linear, part.log_weights[j]))
        return _Group(rows, models, bases)

    def pooled_groups(self, speakers: Speakers, rows: Ints) -> Sequence[Group]:
        """Here b = Σ_jk d_j w_jk b_jk and L = I + Σ_k n_k B_k, with n_k = Σ_j d_j w_jk.

        The posterior mean L⁻¹ b is kept exactly. An L for each speaker would cost M² a trial, so in
        the covariance the proportions of the B_k are rounded to one of a few blends. The count is
        then rescaled, so that the blend adds about as much to log|L| as the exact sum would.
        """
        bases, sizes = self.bases, self.bases.typical[1]
        parts = parallel_map(self._pool, speakers.split(kernel.BLOCK_SPEAKERS))
        counts, z, log_weights = map(np.concatenate, zip(*parts, strict=True))
        blends, labels = np.unique(round_blends(counts), axis=0, return_inverse=True)
        groups = []
        for label, members in group_rows(labels.ravel()):
            gain = np.tensordot(blends[label], bases.gains, axes=1)
            n = counts[members] @ sizes / (blends[label] @ sizes)
            linear = z[members] + n[:, None] * (z[members] @ gain)
            model = KnownFactor(bases, blends[label], n, linear, log_weights[members])
            groups.append(_Group(rows[members], [model], bases))
        return groups

    def _pool(self, speakers: Speakers) -> tuple[Floats, Floats, Floats]:
        """Each speaker's n_k, its L⁻¹ b, and a log weight of zero in the precision it needs."""
        bases, parts = self.bases, self.prepare(speakers.utterances)
        weights = np.zeros((len(speakers.utterances), len(bases.means)))
        sums = np.zeros((len(speakers), bases.gains.shape[1]))
        shares, owners = speakers.copy_weights(), speakers.owners
        for part in parts:
            present, numbers = np.unique(owners[part.rows], return_inverse=True)
            for j, k in enumerate(part.components):
                weights[part.rows, k] = w = shares[part.rows] * np.exp(part.log_weights[j])
                linear = part.project(j, bases.projections[k]) * w[:, None]
                sums[present] += group_sums(linear, numbers)
        counts, posterior = speakers.sum(weights), bases.typical[0]
        z = posterior.means(counts, sums @ posterior.basis) @ posterior.basis.T
        return counts, z, np.zeros(len(z), np.result_type(*(part.coordinates for part in parts)))

    def _part(
        self, steps: Preprocessing, utterances: Utterances, part: Part, energy_limit: float
    ) -> Prepared | None:
        return preparation.prepare(self.bases, steps, utterances, part, energy_limit)


@dataclass(frozen=True, eq=False)
class _Group:
    """Speakers who are enrolled in the same way, and so can be scored together.

    A score has a term for each of the `models` and each component of the test.
    """

    rows: Ints
    models: list[SpeakerModel]
    bases: Bases

    def matrix(self, part: Prepared) -> Floats:
        return self._matrix(part)

    def pairs(self, part: Prepared, members: Ints, columns: Ints) -> Floats:
        return _listed(self, part, members, columns)

    @cached_property
    def _matrix(self) -> Callable[[Prepared], Floats]:
        size = len(self.bases.means)
        if isinstance(first := self.models[0], OneVector):
            n_values = first.part.coordinates[0].size * len(self.models) * size
            if n_values > preparation.MANY_VALUES:
                return _ManyVectors(first.part)
        terms = [(model, t) for model in self.models for t in range(size)]
        made = parallel_map(lambda term: _with_biases(term[0].enroll_features(term[1]), 0), terms)
        return partial(_block, self, [made[i : i + size] for i in range(0, len(made), size)])


def _with_biases(features: Features, slot: int) -> Floats:
    """Append the bias and a 1 to each vector, so that one product also adds both sides' biases.

    The bias comes first if `slot` is 0, which is for enrolments, and last if it is 1, for tests.
    """
    vectors, biases = features
    joined = np.empty((len(vectors), vectors.shape[1] + 2), vectors.dtype)
    joined[:, :-2], joined[:, slot - 2], joined[:, -1 - slot] = vectors, biases, 1
    return joined


def _block(group: _Group, features: list[list[Floats]], part: Prepared) -> Floats:
    """The group's scores against every test in `part`.

    `features` has the rows [vector, bias, 1] for each model and test component.
    """
    terms = [
        (own[t], _with_biases(model.test_features(part, j), 1).T)
        for model, own in zip(group.models, features, strict=True)
        for j, t in enumerate(part.components)
    ]
    if len(terms) == 1:
        return terms[0][0] @ terms[0][1]
    scores = np.empty((len(group.rows), len(part.rows)), np.result_type(*terms[0]))
    height = min(len(scores), max(32, 4 * kernel.TILE_SCORES // (len(terms) * len(part.rows))))
    space = np.empty((len(terms), height, len(part.rows)), scores.dtype)
    for rows in blocks(len(scores), height):
        tile = space[:, : rows.stop - rows.start]
        for term, (enroll, test) in zip(tile, terms, strict=True):
            np.matmul(enroll[rows], test, out=term)
        scores[rows] = log_sum_exp(tile)
    return scores


class _ManyVectors:
    """Enrolments that keep one vector y each, in place of K² feature vectors.

    A feature vector is linear in y, so v · v' is y · g plus a constant, with g made from v' alone.
    """

    def __init__(self, enrolled: Prepared) -> None:
        self._enrolled = enrolled
        own, others = range(len(enrolled.components)), range(len(enrolled.bases.means))
        self._biases = np.array([[enrolled.canonical(j, t)[1] for t in others] for j in own])

    def __call__(self, part: Prepared) -> Floats:
        bases, own, y = part.bases, self._enrolled.components, self._enrolled.coordinates[0]
        dtype, width = np.result_type(y, part.coordinates), len(part.rows)
        g = np.empty((len(own), len(part.components), width, y.shape[1]), dtype)
        constants = np.empty((*g.shape[:3], 1), dtype)
        for i, s in enumerate(own):
            change, shift = (array[..., : bases.rank] for array in bases.change(own[0], s))
            for j, t in enumerate(part.components):
                (v, biases), rotation = part.canonical(j, s), bases.canonical(s, t).astype(dtype)[0]
                g[i, j, :, : bases.rank] = v * rotation if rotation.ndim == 1 else v @ rotation.T
                constants[i, j, :, 0] = biases + g[i, j, :, : bases.rank] @ shift
            g[i] = g[i, :, :, : bases.rank] @ change.T.astype(dtype)
        scores, flat = np.empty((width, len(y)), dtype), g.reshape(-1, y.shape[1])
        padded = np.pad(flat, ((0, -len(flat) % 4), (0, 0)))  # BLAS works on four rows at a time.

        def fill(rows: slice) -> None:
            tile = (padded @ y[rows].T)[: len(flat)].reshape(*g.shape[:3], -1)
            tile += self._biases[:, part.components, None, rows]
            tile += constants
            scores[:, rows] = log_sum_exp(tile.reshape(-1, *tile.shape[2:]))

        parallel_map(
            fill, blocks(len(y), int(np.clip(4 * kernel.TILE_SCORES // len(flat), 256, 4096)))
        )
        return scores.T


def _listed(group: _Group, part: Prepared, members: Ints, columns: Ints) -> Floats:
    """Score listed pairs of members and tests, with at most one term's features in memory."""
    # With the same utterances on both sides, the term (t, s) is (s, t) with its halves swapped.
    mirrored = isinstance(first := group.models[0], OneVector) and first.part is part
    if len(columns) < len(part.rows) and not mirrored:  # Each group makes its own test features.
        used, columns = np.unique(columns, return_inverse=True)
        part = part.take(used)
    total = np.full(len(members), IMPOSSIBLE)

    def add(term: Floats, enroll: Features, test: Features, trials: slice) -> None:
        e, t, own = members[trials], columns[trials], term[trials]
        own += enroll[1].take(e) + test[1].take(t)
        for rows in blocks(len(e), kernel.GATHER_ROWS):
            own[rows] += row_dots(enroll[0].take(e[rows], axis=0), test[0].take(t[rows], axis=0))

    def absorb(terms: Floats, trials: slice) -> None:
        total[trials] = log_sum_exp(np.vstack([total[trials], terms[:, trials]]))

    chunks = blocks(len(members), _PAIR_ROWS)
    for i, model in enumerate(group.models):
        for j in range(i if mirrored else 0, len(part.components)):
            terms = np.zeros((1 + (mirrored and i != j), len(members)))
            shared = mirrored and i == j
            for dims in _pieces(part, shared):
                enroll = model.enroll_features(part.components[j], dims)
                test = enroll if shared else model.test_features(part, j, dims)
                parallel_map(partial(add, terms[0], enroll, test), chunks)
                if len(terms) == 2:
                    parallel_map(partial(add, terms[1], test, enroll), chunks)
                del enroll, test  # They would otherwise stay in memory while the next are made.
            parallel_map(partial(absorb, terms), chunks)
    return total


def _pieces(part: Prepared, shared: bool) -> list[slice]:
    """Split a term's dimensions into up to three slices, so that large sets fit in memory.

    Features that are `shared` by both sides take half the memory, so they need one slice fewer.
    """
    size, n_values = max(part.bases.loadings.shape[1:]), part.coordinates[0].size
    count = 1 + (n_values > preparation.MANY_VALUES) + (n_values > 8 * preparation.MANY_VALUES)
    return blocks(size, math.ceil(size / max(count - shared, 1)))
