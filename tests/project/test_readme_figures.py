"""The error rates in the README are what the commands give on the real data."""

import json
import re
from statistics import mean

import pytest

from tests.conftest import ROOT

SETS = {
    "i-vectors": ("noisy", "ivector"),
    "neural embeddings": ("noisy", "neural"),
    "CAM++": ("noisy", "campplus"),
    "CAM++, field speech": ("field", "campplus"),
}


def tables(side, prefix=""):
    return " ".join(f"--{prefix}{name}=ark:d/{side}/{name}" for name in ("utt2snr", "utt2dur"))


KNOWN = f"{tables('train')} --utt2uniq=ark:d/train/utt2uniq"
SCORE = f"ivector-mplda-score {tables('enroll', 'enroll-')} {tables('test', 'test-')}"
TRIALS = "ark:enroll.ark ark:test.ark trials"


def stated(row):
    """The four figures of a row."""
    readme = (ROOT / "README.md").read_text("utf-8")
    line = re.search(rf"^\| {re.escape(row)} \|(.*)", readme, re.M)[1]
    return [float(figure) for figure in re.findall(r"\d+\.\d+", line)]


def eers(done):
    return [system["eer_percent"] for system in json.loads(done.stdout)["systems"]]


@pytest.fixture
def data(sh, shared, name):
    folder, kind = SETS[name]
    sh(f"""ln -s '{shared / folder}' d
        for side in train enroll test; do ln -s d/$side/{kind}.ark $side.ark; done""")


@pytest.mark.parametrize("name", SETS)
def test_error_rates(sh, kaldi, data, name):
    done = sh(f"""
        gunzip -c d/trials.gz > trials
        ivector-mean ark:train.ark mean.vec
        ivector-mplda-score --mean=mean.vec --cohort=ark:train.ark --cohort-top=300 \
            --cohort-spk2utt=ark:d/train/spk2utt builtin:cosine {TRIALS} cosine
        ivector-mplda-train {KNOWN} ark:d/train/spk2utt ark:train.ark model
        {SCORE} model {TRIALS} default
        {SCORE} --cohort=ark:train.ark {tables("train", "cohort-")} model {TRIALS} cohort
        ivector-mplda-eval --json=- trials cosine default cohort
    """)
    assert eers(done) == pytest.approx(stated(name)[1:], abs=0.2)


@pytest.mark.parametrize("name", SETS)
def test_error_rates_in_a_new_domain(sh, kaldi, data, name):
    """Keys start with their corpus. Each of two is left out of training in turn."""
    script = f"""
        gunzip -c d/trials.gz | grep ^$corpus > trials
        grep -v ^$corpus d/train/spk2utt > spk2utt
        copy-vector ark:train.ark ark,scp:copy.ark,copy.scp
        ivector-mplda-train {KNOWN} ark:spk2utt ark:train.ark model
        ivector-mplda-adapt {KNOWN} model "scp:grep ^$corpus copy.scp |" model.adapted
        {SCORE} model {TRIALS} unadapted
        {SCORE} model.adapted {TRIALS} adapted
        ivector-mplda-eval --json=- trials unadapted adapted
    """
    corpora = (eers(sh(f"corpus={corpus}\n{script}")) for corpus in ("so", "ls"))
    measured = [mean(system) for system in zip(*corpora, strict=True)]
    assert measured == pytest.approx(stated(f"{name}, new domain")[1:3], abs=0.3)
