"""The scripts of egs/papers, and the main job on real vectors."""

import json
import sys

import pytest

from tests.conftest import ROOT
from tests.corpus import write_corpus


@pytest.mark.parametrize(
    ("script", "row", "files"),
    [
        ("run.py", "| K = 4 top-2 |", ["trials/det.png", "snr_histogram.png", "results.md"]),
        ("ablation.py", "| Kaldi PLDA + cohort |", ["trials_multi/det.png", "ablation.md"]),
        ("calibration.py", "| default | by SNR |", ["calibration.md"]),
    ],
)
def test_each_script_makes_its_table(sh, kaldi, tmp_path, script, row, files):
    write_corpus(tmp_path / "my data")
    done = sh(f"{sys.executable} '{ROOT}/egs/papers/{script}' 'my data' ivector 'my results'")
    assert row in done.stdout.decode()
    assert all((tmp_path / "my results" / name).stat().st_size for name in files)


@pytest.mark.parametrize("kind", ["ivector", "neural"])
def test_on_real_speech_the_default_beats_the_papers_plda(sh, shared, kind):
    data = f"'{shared}'/noisy"
    tables = f"ark:{data}/enroll/{kind}.ark ark:{data}/test/{kind}.ark"
    snr = f"--enroll-utt2snr=ark:{data}/enroll/utt2snr --test-utt2snr=ark:{data}/test/utt2snr"
    sh(f"gunzip -c {data}/trials.gz > trials")
    systems = {
        "plda": "--preset=paper --num-components=1",
        "paper": "--preset=paper",
        "default": f"--utt2uniq=ark:{data}/train/utt2uniq",
    }
    for name, options in systems.items():
        sh(f"""
            ivector-mplda-train {options} --utt2snr=ark:{data}/train/utt2snr \
                ark:{data}/train/spk2utt ark:{data}/train/{kind}.ark model
            ivector-mplda-score {snr} model {tables} trials {name}
        """)
    report = json.loads(sh(f"ivector-mplda-eval --json=- trials {' '.join(systems)}").stdout)
    plda, paper, default = (system["eer_percent"] for system in report["systems"])
    assert default < min(plda, paper)
    assert paper < plda or kind == "neural"  # as printed, the mixture loses on neural embeddings
