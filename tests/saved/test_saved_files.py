"""Every file that a release could save still opens, and scores as it did."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from kaldi_mplda import InputError, MixturePlda, load_calibration, save_calibration
from kaldi_mplda.formats import calibration_file, model_file
from tests.saved.make import scores_of

HERE = Path(__file__).parent
FILES = sorted([*HERE.glob("v*/*.bin"), *HERE.glob("v*/*.txt")])


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}/{file.name}")
def test_saved_files_give_their_scores(file):
    expected = json.loads(file.with_name("expected.json").read_text())
    assert_allclose(scores_of(file, expected["probes"]), expected["scores"][file.stem], atol=1e-3)


DIGESTS = {
    "adapted": "5fb7e18d093c8873",
    "every_step": "74952eeff6f40222",
    "hard": "0fdef516031f9dad",
    "kaldi": "f6707574d7a2ab10",
    "paper": "8cbf964c2292c47a",
    "plain": "d21228bb14d3fc5b",
    "posteriors": "c1d43e02f858e610",
    "single": "70dbe5e35aab0007",
    "vector": "44e33c0b9c63c920",
}


@pytest.mark.parametrize("name", DIGESTS)
def test_version_1_models_keep_their_digests_even_when_saved_again(tmp_path, name):
    MixturePlda.load(HERE / f"v1/{name}.bin").save(tmp_path / "copy")
    for file in (HERE / f"v1/{name}.txt", tmp_path / "copy"):
        assert f"digest: {DIGESTS[name]}" in MixturePlda.load(file).summary()


def test_a_version_1_calibration_finds_its_sample_of_the_cohort(tmp_path):
    x, snr = (np.arange(400) ** 2 % 37).reshape(100, 4) / 8 - 1.1, np.arange(100) % 30
    options = {"cohort": x, "cohort_snr": snr, "cohort_size": 50, "cohort_top": 10}
    save_calibration(load_calibration(HERE / "cohort_calibration_v1.txt"), tmp_path / "copy")
    options["calibration"] = load_calibration(tmp_path / "copy")
    model = MixturePlda.load(HERE / "v1/plain.bin")
    scores = model.score_pairs(x, x, [[0, 1], [5, 5]], snr, snr, **options)
    assert_allclose(scores, [-3.26714, 2.86286], atol=1e-3)


def test_the_current_format_has_examples():
    version = max(model_file.VERSION, calibration_file.VERSION)
    assert len(list(HERE.glob(f"v{version}/*.bin"))) >= 10


def test_a_newer_calibration_is_refused_by_its_version(tmp_path):
    text = (HERE / "v1/calibration.txt").read_text()
    (tmp_path / "new").write_text(text.replace("<Version> 1", "<Version> 99"))
    with pytest.raises(InputError, match=r"new: .*version 99.*newer"):
        load_calibration(tmp_path / "new")
