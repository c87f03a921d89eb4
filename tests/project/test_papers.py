"""The scripts of egs/papers, on small simulated data, and the papers' claim on real vectors."""

import gzip
import json
import re
import shutil
import sys

import numpy as np
import pytest

from kaldi_mplda.simulation import Simulator
from tests.conftest import ROOT

SET = "my data/ivector"


@pytest.fixture
def data(tmp_path):
    """Two simulated corpora, `a` and `b`, in which each pair of utterances is one recording."""
    simulator, folder = Simulator(12, seed=1, contrast=8), tmp_path / "my data"
    people, rows = simulator.sample(np.full(16, 12)), np.arange(16 * 12)
    sides = {
        "train": simulator.sample(np.full(60, 8)),
        "enroll": people.take(rows[rows % 12 < 4]),
        "test": people.take(rows[rows % 12 >= 4]),
    }
    listed = {}
    for side, sample in sides.items():
        keys = [f"{'ab'[s % 2]}{s:02}-{side}{row:03}" for row, s in enumerate(sample.speakers)]
        sample.write(folder / side, keys)
        for name, values in {
            "utt2uniq": [keys[row - row % 2] for row in range(len(keys))],
            "utt2dur": np.random.default_rng(0).uniform(2, 6, len(keys)).round(2),
        }.items():
            lines = (f"{key} {value}\n" for key, value in zip(keys, values, strict=True))
            (folder / side / name).write_text("".join(lines))
        listed[side] = list(zip(keys, sample.speakers, strict=True))
    speakers = [(f"spk{speaker:05d}", speaker) for speaker in range(16)]
    for name, models in (("trials", listed["enroll"]), ("trials_multi", speakers)):
        lines = (
            f"{model} {test} {'non' * int(one != other)}target\n"
            for model, one in models[::-1]  # not in the order of the vectors
            for test, other in listed["test"]
            if one % 2 == other % 2
        )
        (folder / name).write_text("".join(lines))
    return folder


@pytest.fixture
def script(sh, data):
    """Run a script, and return its figures by table, row and column."""

    def run(name, options=""):
        command = (
            f"{sys.executable} '{ROOT}/egs/papers/{name}' {options} 'my data' ivector 'my out'"
        )
        parts, cells = sh(command).stdout.decode().strip().split("\n\n"), {}
        for title, table in zip(parts[::2], parts[1::2], strict=True):
            header, _, *rows = (line[2:-2].split(" | ") for line in table.splitlines())
            for row in rows:
                for column, cell in zip(header[1:], row[1:], strict=True):
                    figures = [float(figure) for figure in re.findall(r"[-+]?[\d.]+", cell)]
                    cells[title, row[0], column] = figures
        return cells

    return run


@pytest.fixture
def through_commands(sh, data):
    """The EER on `trials_multi` of the model that some options train."""

    def eer(training, scoring):
        table = sh(f"""cd 'my data'
            ivector-mplda-train {training} --utt2snr=ark:train/utt2snr \
                ark:train/spk2utt ark:train/ivector.ark model
            ivector-mplda-score {scoring} --enroll-spk2utt=ark:enroll/spk2utt \
                --enroll-utt2snr=ark:enroll/utt2snr --test-utt2snr=ark:test/utt2snr \
                model ark:enroll/ivector.ark ark:test/ivector.ark trials_multi scores
            ivector-mplda-eval trials_multi scores""").stdout.decode()
        return float(re.search(r"^scores +([\d.]+)", table, re.M)[1])

    return eer


def test_the_papers_systems(script, through_commands, kaldi, tmp_path):
    cells = script("run.py")
    expected = through_commands("--preset=paper --num-components=4", "--top-n=2")
    assert cells["`trials_multi`: EER % / minimum C_primary", "K = 4 top-2", SET][0] == expected
    for name in ("trials/det.png", "snr_histogram.png", "pair_posteriors.png"):
        assert (tmp_path / "my out" / SET / name).stat().st_size


def test_the_ablation(script, through_commands, kaldi, tmp_path):
    cells = script("ablation.py")
    default, plda = (
        cells["`trials_multi`: EER % / minDCF", s, SET][0] for s in ("default", "Kaldi")
    )
    assert plda < 20 and default == through_commands(
        "--utt2dur=ark:train/utt2dur --utt2uniq=ark:train/utt2uniq",
        "--enroll-utt2dur=ark:enroll/utt2dur --enroll-utt2uniq=ark:enroll/utt2uniq "
        "--test-utt2dur=ark:test/utt2dur",
    )
    title = "`trials_multi`: change in EER, with its 95% interval"
    change, low, high = cells[title, "default − Kaldi", SET]
    assert change == pytest.approx(default - plda, abs=0.011) and low <= change <= high
    assert (tmp_path / "my out" / SET / "trials/eer_by_snr.png").stat().st_size


def test_other_corpora(script, sh, kaldi, data, tmp_path):
    """The two halves are the enrolment and test folders, which is enough to check the sums."""
    baselines = []
    for half, side in {"a": "enroll", "b": "test"}.items():
        folder = shutil.copytree(data / side, tmp_path / "real/calls" / half)
        people = [line.split() for line in (folder / "utt2spk").read_text().splitlines()]
        for name, tests in {"trials": people[::2], "trials_noisy": people[1::2]}.items():
            lines = (
                f"{model} {test} {'non' * (one != other)}target\n"
                for row, (model, one) in enumerate(people[::2])
                for test, other in tests[:row]
            )
            (folder / f"{name}.gz").write_bytes(gzip.compress("".join(lines).encode()))
    for known, scored in ("ab", "ba"):
        done = sh(f"""cd real/calls; gunzip -c {scored}/trials_noisy.gz > ../../list
            awk '$1 == $2' {known}/utt2uniq > ../../originals; cd ../..
            copy-vector ark:real/calls/{known}/ivector.ark ark,t:- |
                grep -Ff <(cut -d' ' -f1 originals) > cohort
            ivector-mean ark:cohort mean
            vectors=ark:real/calls/{scored}/ivector.ark
            ivector-mplda-score --mean=mean --cohort=ark:cohort --cohort-top=20 \
                builtin:cosine $vectors $vectors list scores
            ivector-mplda-eval --json=- list scores""")
        baselines.append(json.loads(done.stdout)["systems"][0]["eer_percent"])

    cells, title = script("ablation.py", "--real=real"), "Other corpora, `trials_noisy`: EER %"
    (baseline,) = cells[title, "cosine with AS-norm", "calls"]
    assert baseline == pytest.approx(np.mean(baselines), abs=0.011)
    for row in ("Kaldi, adapted with copies", "ours, adapted with copies", "ours, unadapted"):
        (eer,), (change,) = (cells[title, row, c] for c in ("calls", "against the cosine"))
        assert eer < 30 and change == pytest.approx(100 * (eer / baseline - 1), abs=0.2)


def test_calibration(script):
    cells = script("calibration.py")
    actual, least = cells["Actual / minimum Cllr", "default", SET]
    assert least < actual < 1
    calibrated, raw = (
        cells["EER % / minDCF", row, SET][0] for row in ("clean training", "clean training, raw")
    )
    assert calibrated == pytest.approx(raw, rel=0.1)


def test_adaptation(script, kaldi):
    cells = script("adaptation.py", "--corpora=a --draws=2")
    for row in ("Kaldi adapted", "adapted", "trained with labels"):
        assert cells["A new domain: EER % / minDCF", row, f"{SET}, a"][0] < 25
    title = "The model's own domain: EER % / minDCF"
    average, worst = (
        cells[title, f"10 drawn speakers, {how}", SET][0] for how in ("mean", "worst")
    )
    assert average <= worst < 25


def test_few_speakers(script):
    cells = script("few_speakers.py", "--corpora=a,b --draws=2")
    assert len(cells) == 3 * 2
    title, column = "EER % / minDCF (the worst draw's EER)", f"{SET}, b"
    average, _, worst = cells[title, "default", column]
    assert average <= worst < cells[title, "cosine with AS-norm", column][0]


def test_clustering(script):
    cells = script("clustering.py")
    assert cells["Clustering: pairwise F1 (speakers found)", "default", SET][0] > 0.4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--corpora=z 'my data' ivector out", "have to start with 'z'"),
        ("--corpora=a 'my data' xvector out", "train/xvector.ark"),
        ("--corpora=a 'my data' ivector 'my data'", "my data is not empty"),
    ],
)
def test_bad_arguments(sh, data, arguments, message):
    done = sh(f"{sys.executable} '{ROOT}/egs/papers/few_speakers.py' {arguments}", status=1)
    assert message in done.stderr


def test_on_real_ivectors_the_papers_mixture_beats_their_plda(sh, shared):
    done = sh(f"""
        ln -s '{shared}/noisy' d; gunzip -c d/trials.gz > trials
        for k in 1 3; do
          ivector-mplda-train --preset=paper --num-components=$k --utt2snr=ark:d/train/utt2snr \
              ark:d/train/spk2utt ark:d/train/ivector.ark model
          ivector-mplda-score --enroll-utt2snr=ark:d/enroll/utt2snr \
              --test-utt2snr=ark:d/test/utt2snr \
              model ark:d/enroll/ivector.ark ark:d/test/ivector.ark trials k$k
        done
        ivector-mplda-eval --json=- trials k1 k3
    """)
    plda, mixture = (system["eer_percent"] for system in json.loads(done.stdout)["systems"])
    assert mixture < plda
