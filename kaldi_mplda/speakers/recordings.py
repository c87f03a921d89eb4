"""Diarize recordings one by one, and then give their speakers labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kaldi_mplda.arrays import Floats, Ints
from kaldi_mplda.errors import InputError, memory_for, naming, quoted, warn
from kaldi_mplda.limits import MAX_CLUSTERED_SEGMENTS, MAX_WINDOWS
from kaldi_mplda.model.backend import Cosine, KaldiBackend
from kaldi_mplda.parallel import parallel_imap
from kaldi_mplda.progress import progress
from kaldi_mplda.scoring.recording import RecordingScorer
from kaldi_mplda.scoring.scorer import Scorer
from kaldi_mplda.speakers.counts import SpeakerCount
from kaldi_mplda.speakers.diarization import diarize
from kaldi_mplda.speakers.linking import Enrolled, labels_of, linked
from kaldi_mplda.speakers.timeline import Recording
from kaldi_mplda.speakers.tree import Tree, by_appearance
from kaldi_mplda.speakers.windows import Windows, assumed_times, unit_length, voices, without_offset
from kaldi_mplda.utterances import Utterances, zero_rows

# If a recording has this many windows, recordings are diarized one at a time to save memory.
_PARALLEL_WINDOWS = 3000


def usable_rows(windows: Utterances) -> Ints:
    """The windows whose vectors are not all zeros."""
    if len(zeros := zero_rows(windows.vectors)) == len(windows):
        raise InputError("every vector is all zeros, which extractors write when they fail")
    if len(zeros):
        warn(f"{len(zeros)} vectors are all zeros, first in row {zeros[0]}; they are left out")
    return np.delete(np.arange(len(windows)), zeros)


@dataclass(frozen=True, eq=False)
class Diarizer:
    """Finds the speakers of the recordings in a checked table of `windows`."""

    scorer: Scorer
    windows: Utterances
    target_energy: float | None

    def speakers(self, recording: Recording) -> tuple[Ints, Floats]:
        """Each window's speaker, numbered in order of appearance, and each speaker's direction."""
        size, count, times = len(recording.rows), recording.count, recording.times
        if size > MAX_WINDOWS:
            raise InputError(f"{size} windows are more than the limit, {MAX_WINDOWS}")
        count.check_size(size)
        order = np.arange(size) if times is None else np.lexsort(times.T[::-1])
        directions, precisions = voices(self.scorer, self.windows.view(recording.rows[order]))
        times = assumed_times(directions) if times is None else times[order]
        centred = not isinstance(self.scorer.backend, Cosine)
        points = directions if centred else without_offset(directions, times)
        windows = Windows.of(points, precisions, times)
        as_in_kaldi = count.exact and isinstance(self.scorer.backend, KaldiBackend)
        if count.threshold is not None or as_in_kaldi:
            found = self._merged_by_scores(self.windows.take(recording.rows), count)[order]
        else:
            if self.target_energy is not None:
                warn("the target energy is used only with a threshold, or a <Plda> and a count")
            found = diarize(windows, count)
        speakers = np.empty_like(found)
        speakers[order] = found = by_appearance(found)
        return speakers, unit_length(windows.members(found).T @ directions)

    def _merged_by_scores(self, windows: Utterances, count: SpeakerCount) -> Ints:
        """Cluster the windows as `ivector-plda-scoring-dense` and `agglomerative-cluster` do."""
        if (size := len(windows)) > MAX_CLUSTERED_SEGMENTS:
            raise InputError(
                f"{size} segments are more than the limit, {MAX_CLUSTERED_SEGMENTS}, for a "
                "threshold or for a <Plda> with a count; give bounds on the count instead"
            )
        with memory_for(f"clustering {size} segments", "a pair takes 12 bytes, so split it"):
            tree = Tree.of(RecordingScorer.of(self.scorer, self.target_energy).matrix(windows))
        return tree.labels(size - count.nearest(size - tree.above(count.threshold or 0)))

    def labels(
        self,
        recordings: Sequence[Recording],
        enrolled: Enrolled | None,
        link: bool,
        match_threshold: float | None,
    ) -> list[str]:
        """The label of each row of the table."""

        if match_threshold is not None and not -1 <= match_threshold <= 1:
            raise InputError(
                f"the match threshold is a cosine, from -1 to 1, not {match_threshold}"
            )

        def one(recording: Recording) -> tuple[Ints, Floats, Ints]:
            with naming(f"recording {quoted(recording.name)}"):
                speakers, directions = self.speakers(recording)
            if not enrolled:
                return speakers, directions, np.full(len(directions), -1)
            return speakers, directions, enrolled.matches(directions, match_threshold)

        short = max(len(recording.rows) for recording in recordings) < _PARALLEL_WINDOWS
        results = (parallel_imap if short else map)(one, recordings)
        speakers, directions, matches = zip(
            *progress(results, "Recordings", len(recordings)), strict=True
        )
        names, sizes = enrolled.names if enrolled else (), list(map(len, matches))
        if link:
            owners, matched = np.repeat(np.arange(len(sizes)), sizes), np.concatenate(matches)
            people = linked(np.vstack(directions), owners, matched, match_threshold)
            each = np.split(np.array(labels_of(people, matched, names), object), np.cumsum(sizes))
        else:
            each = [np.array(labels_of(np.arange(len(m)), m, names), object) for m in matches]
        labels = np.full(len(self.windows), None)
        for recording, numbers, own in zip(recordings, speakers, each, strict=False):
            labels[recording.rows] = own[numbers]
        return list(labels)
