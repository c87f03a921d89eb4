"""Every file that a release could save still opens, and scores as it did."""

import json
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from kaldi_mplda import InputError, load_calibration
from kaldi_mplda.kaldi import calibration_file, model_file
from tests.saved.make import scores_of

HERE = Path(__file__).parent
FILES = sorted([*HERE.glob("v*/*.bin"), *HERE.glob("v*/*.txt")])


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}/{file.name}")
def test_saved_files_give_their_scores(file):
    expected = json.loads(file.with_name("expected.json").read_text())
    assert_allclose(scores_of(file, expected["probes"]), expected["scores"][file.stem], atol=1e-3)


def test_the_current_format_has_examples():
    version = max(model_file.VERSION, calibration_file.VERSION)
    assert len(list(HERE.glob(f"v{version}/*.bin"))) >= 10


def test_a_newer_calibration_is_refused_by_its_version(tmp_path):
    text = (HERE / "v1/calibration.txt").read_text()
    (tmp_path / "new").write_text(text.replace("<Version> 1", "<Version> 99"))
    with pytest.raises(InputError, match=r"new: .*version 99.*newer"):
        load_calibration(tmp_path / "new")
