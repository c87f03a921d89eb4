"""Diarization of the real and staged recordings in ../shared/meetings."""

import subprocess
import sys

import numpy as np
import pytest

from kaldi_mplda import MixturePlda
from kaldi_mplda.kaldi.segments import read_segments
from kaldi_mplda.kaldi.vectors import read_vectors
from tests.conftest import ROOT
from tests.corpus import pairwise_f1, read_real

HIGHEST_DER = {"es2005a": (15, 7), "staged": (0.5, 0.5), "ami": (2.5, 2.2)}


@pytest.fixture(scope="module")
def model(shared, tmp_path_factory):
    vectors, speakers = read_real(shared / "field/train", "campplus")
    path = tmp_path_factory.mktemp("model") / "mplda"
    MixturePlda(alignment="vector").fit(vectors.vectors, speakers).save(path)
    return path


@pytest.fixture(scope="module")
def sets(shared, model):
    """The folder, archive and model of each set."""
    folder = shared / "meetings"
    return {
        "es2005a": (folder / "es2005a", "raw.ark", folder / "es2005a"),
        "staged": (folder / "staged", "campplus.ark", model),
        "ami": (folder / "ami", "campplus.ark", model),
    }


@pytest.fixture(scope="module")
def output(sets, tmp_path_factory):
    """What the script behind the manual's table writes."""
    folder = tmp_path_factory.mktemp("diarization")
    arguments = [part for own in sets.values() for part in own]
    subprocess.run(
        [sys.executable, ROOT / "egs/papers/diarization.py", *arguments, folder], check=True
    )
    return folder


def read_windows(folder, archive):
    table, segments = (
        read_vectors(f"ark:{folder / archive}"),
        read_segments(str(folder / "segments")),
    )
    own = [segments[key] for key in table.keys]
    times = np.array([(segment.start, segment.end) for segment in own])
    return table.values, times, np.array([segment.recording for segment in own])


def test_the_error_rates(output):
    lines = (output / "diarization.md").read_text().split("\n\n")[1].splitlines()[2:]
    rows = {row: cells for row, *cells in (line.strip("| ").split(" | ") for line in lines)}
    for system, limits in zip(
        ("cosine", "model"), np.transpose(list(HIGHEST_DER.values())), strict=True
    ):
        assert (np.array(rows[system], float) <= limits).all(), rows
        assert float(rows[f"{system}, count given"][0]) < 3


@pytest.mark.parametrize("name", HIGHEST_DER)
def test_python_gives_the_commands_rttm(sets, output, name):
    folder, archive, path = sets[name]
    vectors, times, recordings = read_windows(folder, archive)
    for system, model in {"cosine": MixturePlda.cosine(), "model": MixturePlda.load(path)}.items():
        rttm = model.diarize(vectors, times, recordings=recordings).rttm()
        assert rttm == (output / name / f"{system}.rttm").read_text()


@pytest.mark.parametrize("system", ["cosine", "model"])
def test_monologues_get_one_speaker_and_calls_get_two(output, system):
    rttm = "".join((output / name / f"{system}.rttm").read_text() for name in ("staged", "ami"))
    speakers = [name for name, _ in {tuple(line.split()[1:8:6]) for line in rttm.splitlines()}]
    for kind, count in {"monologue": 1, "call": 2, "sample": 2, "trn07": 2}.items():
        assert {speakers.count(name) for name in speakers if name.startswith(kind)} == {count}, kind


@pytest.mark.parametrize("step", [1, 2, 3, 6])
def test_kaldis_form_of_the_model_finds_the_four_people_at_any_shift(shared, step):
    folder = shared / "meetings/es2005a"
    vectors, times, _ = read_windows(folder, "reduced.ark")
    model = MixturePlda.load(folder / "plda")
    expected = model.cluster(vectors, num_speakers=4, recording=True)[::step]
    labels = np.array(model.diarize(vectors[::step], times[::step]).speakers, int)
    assert pairwise_f1(labels, expected) > 0.85
    assert pairwise_f1(model.cluster(vectors[::step], recording=True), expected) > 0.85


def true_speakers(folder, times, recordings):
    """Who speaks in the middle of each window."""
    speakers, middles = np.full(len(times), "", object), times.mean(axis=1)
    for words in map(str.split, (folder / "ref.rttm").read_text().splitlines()):
        start, length = float(words[3]), float(words[4])
        speakers[(recordings == words[1]) & (abs(middles - start - length / 2) <= length / 2)] = (
            words[7]
        )
    return speakers


@pytest.mark.filterwarnings("ignore:.*lie far from")
@pytest.mark.parametrize("cosine", [True, False])
def test_names_and_links_across_the_staged_recordings(shared, model, cosine):
    folder = shared / "meetings/staged"
    vectors, times, recordings = read_windows(folder, "campplus.ark")
    true, mplda = (
        true_speakers(folder, times, recordings),
        MixturePlda.cosine() if cosine else MixturePlda.load(model),
    )
    linked = mplda.diarize(vectors, times, recordings=recordings, link=True).speakers
    assert pairwise_f1(np.array(linked, int), true) > 0.85

    enroll, people = read_real(shared / "field/enroll", "campplus")
    rows = np.flatnonzero(np.isin(people, np.unique(people)[::2]))
    enrolled = {"enroll": enroll.take(rows), "enroll_speakers": people[rows]}
    named = np.array(mplda.diarize(vectors, times, recordings=recordings, **enrolled).speakers)
    known = np.isin(true, people[rows])
    assert np.mean(named[known] == true[known]) > 0.8
    assert np.isin(named[~known], people).mean() < 0.05
