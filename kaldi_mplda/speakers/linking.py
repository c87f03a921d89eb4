"""Recognise a recording's speakers among enrolled people, and in other recordings.

A person is the direction of the sum of their windows or utterances. Two people who speak in one
recording, or who are enrolled under different names, are known to be strangers. Their similarity
shows what is usual for strangers with this extractor and this kind of speech.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.typing import ArrayLike

from kaldi_mplda.arrays import Floats, Ints, group_rows, thinned
from kaldi_mplda.errors import InputError, memory_for
from kaldi_mplda.limits import MAX_CLUSTERED_SEGMENTS
from kaldi_mplda.scoring.scorer import Scorer
from kaldi_mplda.speakers.tree import Tree
from kaldi_mplda.speakers.windows import unit_length, voices
from kaldi_mplda.utterances import Speakers, Utterances, sorted_labels

# A match lies this share of the way from strangers' similarity to identity. It is a little over
# half, since a wrong name does more harm than none.
MATCH = 0.55
_MOST_COMPARED = 100  # This many people of a group are enough to show what its strangers are like.
_NEVER = -1e12  # One such score keeps two clusters' mean below any threshold.


@dataclass(frozen=True, eq=False)
class Enrolled:
    """Known people: their `names`, and their `directions` (n, D)."""

    names: Sequence[str]
    directions: Floats

    @classmethod
    def of(cls, scorer: Scorer, utterances: Utterances, labels: ArrayLike | None) -> "Enrolled":
        """Without `labels`, each utterance is a person, whose name is its key."""
        if labels is None and (labels := utterances.keys) is None:
            raise InputError("give enroll_speakers, the name of each enrolment row")
        speakers = Speakers.of(scorer.check(utterances, "enrolment"), labels)
        names = list(map(str, sorted_labels(labels)))
        directions, precisions = voices(scorer, speakers.utterances)
        weights = precisions / precisions.max() * speakers.copy_weights()
        return cls(names, unit_length(speakers.sum(directions * weights[:, None])))

    def matches(self, speakers: Floats, threshold: float | None) -> Ints:
        """Who each of one recording's speakers is, or -1. No two of them are the same person."""
        from scipy.optimize import linear_sum_assignment

        if (found := speakers.shape[1]) != (wanted := self.directions.shape[1]):
            raise InputError(f"the vectors have dimension {found}, but the enrolled ones {wanted}")
        if threshold is None:
            threshold = match_threshold([speakers, self.directions])
        margins = speakers @ self.directions.T - threshold
        rows, people = linear_sum_assignment(np.maximum(margins, 0), maximize=True)
        matches = np.full(len(speakers), -1)
        matches[rows] = np.where(margins[rows, people] > 0, people, -1)
        return matches


def match_threshold(groups: Iterable[Floats]) -> float:
    """From groups of people who are strangers to each other, and one imaginary pair at zero."""
    samples = (thinned(group, _MOST_COMPARED) for group in groups)
    pairs = [(some @ some.T)[np.triu_indices(len(some), 1)] for some in samples]
    strangers = float(np.median(np.concatenate([[0], *pairs])))
    return strangers + MATCH * (1 - strangers)


def linked(speakers: Floats, recordings: Ints, matches: Ints, threshold: float | None) -> Ints:
    """Number the people among all recordings' speakers, by average linkage.

    Those who match one enrolled person are joined. Strangers never are.
    """
    if (size := len(speakers)) > MAX_CLUSTERED_SEGMENTS:
        raise InputError(
            f"the recordings have {size} speakers, and at most {MAX_CLUSTERED_SEGMENTS} are linked"
        )
    if threshold is None:
        threshold = match_threshold(speakers[rows] for _, rows in group_rows(recordings))
    with memory_for(f"linking {size} speakers", "link fewer recordings"):
        single = speakers.astype(np.float32)
        scores, named = single @ single.T, matches >= 0
        scores[(recordings[:, None] == recordings) | (named[:, None] & named)] = _NEVER
        scores[named[:, None] & (matches[:, None] == matches)] = 2
        tree = Tree.of(scores)
    return tree.labels(tree.above(min(threshold, 1)))


def labels_of(people: Ints, matches: Ints, names: Sequence[str]) -> list[str]:
    """Label speakers by the name that their person matches, or else by a number that is no name."""
    pairs = zip(people.tolist(), matches.tolist(), strict=True)
    labels, taken = {person: names[match] for person, match in pairs if match >= 0}, set(names)
    numbers = (number for number in map(str, count(1)) if number not in taken)
    for person in people.tolist():
        if person not in labels:
            labels[person] = next(numbers)
    return [labels[person] for person in people.tolist()]
