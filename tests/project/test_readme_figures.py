"""The error rates in the README are what the default system gives on the real data."""

import json
import re

import pytest

from tests.conftest import ROOT

SETS = {"i-vectors": ("noisy", "ivector"), "neural embeddings": ("noisy", "neural")}


@pytest.mark.parametrize("name", SETS)
def test_error_rates(sh, shared, name):
    row = re.search(rf"^\| {name} \|(.*)", (ROOT / "README.md").read_text("utf-8"), re.M)[1]
    data, kind = shared / SETS[name][0], SETS[name][1]
    score = "ivector-mplda-score --enroll-utt2snr=ark:d/enroll/utt2snr"
    score += " --test-utt2snr=ark:d/test/utt2snr"
    tables = f"model ark:d/enroll/{kind}.ark ark:d/test/{kind}.ark trials"
    report = sh(f"""
        ln -s '{data}' d; gunzip -c d/trials.gz > trials
        ivector-mplda-train --utt2snr=ark:d/train/utt2snr --utt2uniq=ark:d/train/utt2uniq \
            ark:d/train/spk2utt ark:d/train/{kind}.ark model
        {score} {tables} plain
        {score} --cohort=ark:d/train/{kind}.ark --cohort-utt2snr=ark:d/train/utt2snr {tables} cohort
        ivector-mplda-eval --json=- trials plain cohort
    """).stdout
    measured = [system["eer_percent"] for system in json.loads(report)["systems"]]
    assert measured == pytest.approx(list(map(float, re.findall(r"([\d.]+)%", row)[-2:])), abs=0.2)
