"""The commands take a gallery's file as their enrolment, and choose a threshold from strangers."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from kaldi_mplda import MixturePlda
from kaldi_mplda.simulation import Simulator
from tests.corpus import DIMENSION, SNR, TABLES, read_keys, read_scores, read_side, write_corpus

TEST = "--test-utt2snr=ark:test/utt2snr"
FROM_TABLES = f"{SNR} --enroll-spk2utt=ark:enroll/spk2utt mplda {TABLES}"
FROM_FILE = f"{TEST} mplda people.db ark:test/ivector.ark"


@pytest.fixture
def gallery(tmp_path):
    write_corpus(tmp_path)
    vectors, snr, speakers = read_side(tmp_path / "train")
    model = MixturePlda(shrink="none").fit(vectors, speakers, snr)
    model.save(tmp_path / "mplda")
    vectors, snr, speakers = read_side(tmp_path / "enroll")
    with model.open_gallery(tmp_path / "people.db") as opened:
        opened.add_all(speakers, vectors, snr)
        yield opened


def test_the_file_scores_as_its_tables_and_is_left_as_it_was(gallery, sh, tmp_path):
    before = (tmp_path / "people.db").read_bytes()
    for name, sides in (("tables", FROM_TABLES), ("file", FROM_FILE)):
        sh(f"ivector-mplda-calibrate {sides} trials_multi {name}.cal")
        assert "WARNING" not in sh(f"ivector-mplda-identify {sides} {name}.matches").stderr
        log = sh(f"ivector-mplda-score --calibration={name}.cal {sides} trials_multi {name}.scores")
    assert "people.db was last used with another calibration" in log.stderr
    for kind in ("matches", "scores"):
        ours, theirs = (tmp_path / f"{name}.{kind}" for name in ("file", "tables"))
        assert read_keys(ours) == read_keys(theirs)
        assert_allclose(read_scores(ours), read_scores(theirs), atol=2e-3)
    assert (tmp_path / "people.db").read_bytes() == before


def test_a_label_with_a_space_is_one_key(gallery, sh, tmp_path):
    vectors, snr, _ = read_side(tmp_path / "test")
    gallery.add("Given Family", vectors[0], snr[0])
    assert b"Given%20Family " in sh(f"ivector-mplda-identify {FROM_FILE} -").stdout


def test_strangers_choose_the_threshold(gallery, sh, tmp_path):
    Simulator(DIMENSION, seed=1, contrast=8).sample([1] * 300).write(tmp_path / "strangers")
    vectors, snr, _ = read_side(tmp_path / "strangers")
    expected = gallery.threshold(vectors, snr, false_alarm_rate=0.1)
    command = "ivector-mplda-identify --strangers=ark:strangers/ivector.ark --false-alarm-rate=0.1"
    own = "--strangers-utt2snr=ark:strangers/utt2snr"
    log = sh(f"{command} {own} {FROM_FILE} matches").stderr
    threshold = float(re.search(r"a call is (\S+)\.$", log, re.M)[1])
    assert threshold == pytest.approx(expected, abs=1e-3)
    sh(f"ivector-mplda-identify --threshold={threshold} {FROM_FILE} - | cmp - matches")
    assert np.all(read_scores(tmp_path / "matches") >= threshold)
    sh(f"cat strangers/utt2snr >> test/utt2snr; {command} {FROM_FILE} - | cmp - matches")


def test_mistakes_are_named(gallery, fails, tmp_path):
    MixturePlda.cosine().open_gallery(tmp_path / "empty.db")
    strangers = "--strangers=ark:test/ivector.ark"
    for arguments, cause in [
        (f"{SNR} mplda people.db ark:test/ivector.ark -", "leave out --enroll-utt2snr"),
        (f"{TEST} mplda nobody.db ark:test/ivector.ark -", "nobody.db: No such file"),
        (f"{TEST} mplda empty.db ark:test/ivector.ark -", "the gallery is empty"),
        (f"{FROM_FILE} people.db", "also reads"),
        (f"{strangers} {FROM_FILE} -", "are needed"),
        (f"--strangers=ark:train/ivector.ark {FROM_FILE} -", "without --strangers-utt2snr"),
        (f"{strangers} --threshold=1 {FROM_FILE} -", "not both"),
        (f"--false-alarm-rate=0.1 {FROM_FILE} -", "without --strangers"),
    ]:
        assert cause in fails(f"ivector-mplda-identify {arguments}")
    assert not (tmp_path / "nobody.db").exists()
