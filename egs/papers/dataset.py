"""A folder of ready-made vectors and trial lists, as arrays, and ways to score and select them."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kaldi_mplda import InputError, MixturePlda, Utterances
from kaldi_mplda.arrays import Bools, Floats, Ints
from kaldi_mplda.errors import examples
from kaldi_mplda.formats.joins import join_tables
from kaldi_mplda.kaldi.score_files import LabelledTrials
from kaldi_mplda.kaldi.tables import read_tokens
from kaldi_mplda.kaldi.vectors import read_vectors
from kaldi_mplda.scores.metrics import Metrics, compute_metrics

Words = NDArray[np.str_]

COSINE = MixturePlda.cosine()
AS_NORM_TOP = 300
_TABLES = {"snr": "utt2snr", "durations": "utt2dur", "originals": "utt2uniq"}


@dataclass(frozen=True)
class Side:
    """The utterances of train, enroll or test, with each one's key, speaker and original."""

    utterances: Utterances
    keys: Words
    speakers: Words
    recordings: Words

    @classmethod
    def read(cls, folder: Path, name: str, without: Collection[str] = ()) -> "Side":
        tables = {
            column: f"ark:{folder / file}"
            for column, file in _TABLES.items()
            if file not in without and (file == "utt2snr" or (folder / file).exists())
        }
        vectors = read_vectors(f"ark:{folder / name}.ark")
        keys = np.array(list(vectors.keys))
        recordings = _look_up(keys, folder / "utt2uniq") if "originals" in tables else keys
        speakers = _look_up(keys, folder / "utt2spk")
        return cls(join_tables(vectors, tables), keys, speakers, recordings)

    def take(self, rows: Ints) -> "Side":
        columns = self.keys[rows], self.speakers[rows], self.recordings[rows]
        return Side(self.utterances.take(rows), *columns)

    def of_speakers(self, speakers: Words) -> "Side":
        return self.take(np.flatnonzero(np.isin(self.speakers, speakers)))

    def split(self, corpus: str) -> tuple["Side", "Side"]:
        """The utterances whose keys start with `corpus`, and the others."""
        inside = np.char.startswith(self.keys, corpus)
        if inside.all() or not inside.any():
            name = self.utterances.files["vectors"]
            raise InputError(f"{name}: some keys, but not all, have to start with {corpus!r}")
        return self.take(np.flatnonzero(inside)), self.take(np.flatnonzero(~inside))

    def draw_speakers(self, count: int, seed: int) -> "Side":
        everyone = np.unique(self.speakers)
        return self.of_speakers(np.random.default_rng(seed).permutation(everyone)[:count])

    def draw_copies(self, seed: int) -> "Side":
        """One vector of each recording: its original or one of the copies."""
        order = np.random.default_rng(seed).permutation(len(self.keys))
        return self.take(np.sort(order[np.unique(self.recordings[order], return_index=True)[1]]))

    @property
    def originals(self) -> "Side":
        """The utterances that are not copies: those that utt2uniq maps to their own key."""
        return self.take(np.flatnonzero(self.keys == self.recordings))

    @property
    def mean(self) -> Floats:
        return self.utterances.vectors.mean(axis=0, dtype=float)

    def fit(self, **settings: Any) -> MixturePlda:
        return MixturePlda(**settings).fit(self.utterances, self.speakers)

    def fit_one_component(self, like: MixturePlda) -> MixturePlda:
        """A model with all the settings of `like`, its calibration included, but for K."""
        return self.fit(**like.backend.settings.given() | {"n_components": 1})

    def as_cohort(self, by_speaker: bool = False) -> dict[str, Any]:
        """Scoring options. As in the commands, a cohort's copies are not marked."""
        cohort = replace(self.utterances, originals=None)
        return {"cohort": cohort, "cohort_speakers": self.speakers if by_speaker else None}

    def as_norm(self, by_speaker: bool = True, top: int = AS_NORM_TOP) -> dict[str, Any]:
        """The options that make `COSINE` the usual baseline, with these as its training set."""
        return {"mean": self.mean, "cohort_top": top, **self.as_cohort(by_speaker)}


@dataclass(frozen=True)
class Trials:
    """`pairs` (n, 2) numbers a row of `enroll`, or if `by_speaker` a speaker in sorted order, and
    a row of `test`."""

    enroll: Side
    test: Side
    by_speaker: bool
    pairs: Ints
    is_target: Bools

    @classmethod
    def read(cls, path: Path, enroll: Side, test: Side, by_speaker: bool) -> "Trials":
        listed = LabelledTrials(path)
        models = np.unique(enroll.speakers) if by_speaker else enroll.keys
        pairs = [
            _rows(listed.enroll_keys, models, "enroll")[listed.pairs[:, 0]],
            _rows(listed.test_keys, test.keys, "test")[listed.pairs[:, 1]],
        ]
        return cls(enroll, test, by_speaker, np.column_stack(pairs), listed.is_target)

    @property
    def speakers(self) -> tuple[Words, Words]:
        """The speaker of each enrolled model, and of each test row."""
        enrolled = self.enroll.speakers
        return np.unique(enrolled) if self.by_speaker else enrolled, self.test.speakers

    def among(self, speakers: Words) -> Bools:
        """Which trials have one of these speakers on both sides."""
        enrolled, tested = (np.isin(side, speakers) for side in self.speakers)
        return enrolled[self.pairs[:, 0]] & tested[self.pairs[:, 1]]

    def take(self, chosen: Bools) -> "Trials":
        return replace(self, pairs=self.pairs[chosen], is_target=self.is_target[chosen])

    def of_corpus(self, corpus: str) -> "Trials":
        return self.take(self.among(self.test.split(corpus)[0].speakers))

    def score(self, model: MixturePlda, **options: Any) -> Floats:
        speakers = self.enroll.speakers if self.by_speaker else None
        sides = self.enroll.utterances, self.test.utterances
        return model.score_pairs(*sides, self.pairs, enroll_speakers=speakers, **options)

    def metrics(self, scores: Floats) -> Metrics:
        return compute_metrics(scores, self.is_target)

    def measure(self, model: MixturePlda, **options: Any) -> Metrics:
        return self.metrics(self.score(model, **options))


class Dataset:
    """train/, enroll/ and test/ of `folder`, each with `name`.ark, and its trial lists.

    The tables named in `without`, such as "utt2dur", are not read.
    """

    def __init__(self, folder: Path, name: str, without: Collection[str] = ()) -> None:
        self.folder, self.name, self.label = folder, name, f"{folder.resolve().name}/{name}"
        self.train, self.enroll, self.test = (
            Side.read(folder / side, name, without) for side in ("train", "enroll", "test")
        )
        self.lists = {
            listed: Trials.read(path, self.enroll, self.test, by_speaker=listed != "trials")
            for listed in ("trials", "trials_multi")
            for path in (folder / listed, folder / f"{listed}.gz")
            if path.is_file()
        }
        if not self.lists:
            raise InputError(f"{folder} has neither trials nor trials_multi")

    @property
    def trials(self) -> Trials:
        """For the experiments that use one list: `trials`, if the folder has it."""
        return next(iter(self.lists.values()))

    def without(self, *tables: str) -> "Dataset":
        return Dataset(self.folder, self.name, tables)


def _look_up(keys: Words, path: Path) -> Words:
    table = read_tokens(f"ark:{path}")
    return np.array(list(table.values()))[_rows(keys, table, path)]


def _rows(wanted: Collection[str], keys: Collection[str], where: object) -> Ints:
    rows = {key: row for row, key in enumerate(keys)}
    if missing := [str(key) for key in wanted if key not in rows]:
        raise InputError(f"{where} lacks {len(missing)} keys: {examples(missing)}")
    return np.array([rows[key] for key in wanted])
