"""Each command does what the Python interface does, and keeps Kaldi's conventions."""

import os
import pty
import re
import subprocess
from importlib.metadata import entry_points

import kaldiio
import numpy as np
import pytest
from numpy.testing import assert_allclose

from kaldi_mplda import MixturePlda, Utterances, load_calibration
from tests.corpus import DATA, SNR, TABLES, TRAIN, read_keys, read_scores, read_side

pytestmark = pytest.mark.usefixtures("corpus")

COMMANDS = sorted(
    entry.name
    for entry in entry_points(group="console_scripts")
    if entry.value.startswith("kaldi_mplda.")
)
FIRST_IS_ORIGINAL = "awk '{for (i = 2; i <= NF; i++) print $i, $2}' enroll/spk2utt > uniq"
COHORT = "--cohort=ark:train/ivector.ark --cohort-utt2snr=ark:train/utt2snr"


def python_scores(model="mplda", **options):
    (enroll, enroll_snr, _), (test, test_snr, _) = read_side("enroll"), read_side("test")
    return (
        MixturePlda.load(model).score_matrix(enroll, test, enroll_snr, test_snr, **options).ravel()
    )


@pytest.mark.parametrize("command", COMMANDS)
def test_help_and_exit_codes(sh, fails, command):
    done = sh(f"{command} --help")
    assert done.stdout == b""
    assert re.search(r"Usage: .*\ne\.g\.: .*\nOptions:\n.*\nStandard options:\n", done.stderr, re.S)
    assert "  --help                      : Print this text (bool, default = false)" in done.stderr
    assert "Usage:" in sh(command, 1).stderr
    assert "unknown option '--nonsense'" in fails(f"{command} --nonsense=1")


@pytest.mark.parametrize("command", [c for c in COMMANDS if re.match("ivector(?!.*audio)", c)])
def test_the_example_in_help_runs(sh, command):
    example = re.search(r"e\.g\.: (.*)", sh(f"{command} --help").stderr)[1]
    assert example.startswith(command)
    if command.endswith("-fuse"):
        sh(re.search(r"e\.g\.: (.*)", sh("ivector-mplda-train-fusion --help").stderr)[1])
    done = sh(example)
    assert done.stdout or "LOG" in done.stderr


def test_logs_have_kaldis_form(sh):
    done = sh(f"ivector-mplda-train --verbose=1 --shrink=none {TRAIN} 'a b'")
    echo, *lines = done.stderr.splitlines()
    assert echo == f"ivector-mplda-train --verbose=1 --shrink=none {TRAIN} 'a b'"
    form = r"(LOG|VLOG\[1\]) \(ivector-mplda-train\[[\d.]+\]:\w+\(\):\w+\.py:\d+\) \S.*"
    assert all(re.fullmatch(form, line) for line in lines)
    assert sum("objective" in line for line in lines) == 10
    assert "\r" not in done.stderr


def test_progress_shows_on_a_terminal():
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    subprocess.run(
        f"stty cols 80 rows 24 <&2; ivector-mplda-train --shrink=none {TRAIN} m",
        shell=True,
        stderr=theirs,
        check=True,
    )
    assert b"EM:" in os.read(ours, 1 << 16)
    os.close(ours), os.close(theirs)


def test_training_equals_python_and_repeats_itself(sh, corpus):
    sh(f"ivector-mplda-train {TRAIN} one; ivector-mplda-train --num-threads=1 {TRAIN} two")
    vectors, snr, speakers = read_side("train")
    MixturePlda().fit(vectors, speakers, snr).save("three")
    assert (corpus / "one").read_bytes() == (corpus / "two").read_bytes()
    assert_allclose(python_scores("one"), python_scores("three"), atol=1e-4)


@pytest.mark.parametrize("n_speakers", [6, 20, 80])
@pytest.mark.parametrize(
    "choice",
    ["", "--alignment=vector", "--alignment=hard", "--preset=paper --shrink=auto", "posteriors"],
)
def test_the_logged_options_reproduce_the_model(corpus, capsys, choice, n_speakers):
    from kaldi_mplda.cli.train import PROGRAM

    keys, rng = [key for key, _ in read_keys("train/utt2snr")], np.random.default_rng(0)
    kaldiio.save_ark("weights", dict(zip(keys, rng.dirichlet([1, 1], len(keys)), strict=True)))
    (corpus / "utt2dur").write_text("".join(f"{key} {rng.uniform(1, 9)}\n" for key in keys))
    lines = (corpus / "train/spk2utt").read_text().splitlines(keepends=True)
    (corpus / "train/spk2utt").write_text("".join(lines[:n_speakers]))
    data = f"--utt2dur=ark:utt2dur {TRAIN}"
    if choice == "posteriors":
        choice, data = "", f"--posteriors=ark:weights {data}"
    assert PROGRAM.run(f"{choice} {data} one".split()) == 0
    options = re.search(r"again: (.*)", capsys.readouterr().err)[1]
    assert PROGRAM.run(f"{options} {data} two".split()) == 0
    assert (corpus / "one").read_bytes() == (corpus / "two").read_bytes()


def test_scores_equal_python_and_keep_their_order(sh, corpus):
    assert read_keys("scores") == read_keys("trials")
    assert_allclose(read_scores("scores"), python_scores(), atol=1e-4)
    lines = (corpus / "trials").read_text().splitlines(keepends=True)
    rows = np.random.default_rng(0).integers(len(lines), size=30)[[*range(30), 0, 0]]
    done = sh(
        f"ivector-mplda-score {SNR} mplda {TABLES} - - > few",
        stdin="".join(lines[i] for i in rows).encode(),
    )
    assert read_keys("few") == [lines[i].split()[:2] for i in rows]
    assert_allclose(read_scores("few"), python_scores()[rows], atol=1e-4)
    assert "Processed 32 trials" in done.stderr


def test_trials_stream_through_in_batches(monkeypatch):
    from kaldi_mplda.cli import score
    from kaldi_mplda.formats import columns

    monkeypatch.setattr(columns, "CHUNK_BYTES", 1000)
    monkeypatch.setattr(score, "_BATCH_TRIALS", 100)
    monkeypatch.setattr(score, "_BATCH_TRIALS_PER_VECTOR", 0)
    assert score.PROGRAM.run(f"{SNR} mplda {TABLES} trials again".split()) == 0
    assert read_keys("again") == read_keys("trials")
    assert_allclose(read_scores("again"), python_scores(), atol=1e-4)


def test_scoring_options_equal_python(sh, corpus):
    cohort, cohort_snr, _ = read_side("train")
    (corpus / "mean.vec").write_text(f" [ {'1.25 ' * 12}]\n")
    cases = {
        "--top-n=1": {"top_n": 1},
        "--mean=mean.vec": {"mean": [1.25] * 12},
        f"{COHORT} --cohort-top=50 --cohort-size=300": {
            "cohort": Utterances.of(cohort, cohort_snr),
            "cohort_top": 50,
            "cohort_size": 300,
        },
    }
    for flags, options in cases.items():
        sh(f"ivector-mplda-score {flags} {SNR} mplda {TABLES} trials out")
        assert_allclose(read_scores("out"), python_scores(**options), atol=1e-4)
        assert np.abs(read_scores("out") - read_scores("scores")).max() > 0.01


def test_speakers_and_their_copies(sh):
    (enroll, enroll_snr, speakers), (test, test_snr, _) = read_side("enroll"), read_side("test")
    sh(FIRST_IS_ORIGINAL)
    for flag, originals in (("", None), ("--enroll-utt2uniq=ark:uniq", speakers)):
        sh(
            f"ivector-mplda-score --enroll-spk2utt=ark:enroll/spk2utt {flag} {SNR} mplda {TABLES} trials_multi out"
        )
        models = Utterances.of(enroll, enroll_snr, originals=originals)
        expected = MixturePlda.load("mplda").score_matrix(
            models, test, None, test_snr, enroll_speakers=speakers
        )
        assert_allclose(read_scores("out"), expected.ravel(), atol=1e-4)


def test_one_table_from_standard_input_serves_both_sides(sh):
    snr = "--enroll-utt2snr=ark:snr --test-utt2snr=ark:snr"
    sh(
        f"cat enroll/utt2snr test/utt2snr > snr; cat enroll/ivector.ark test/ivector.ark | ivector-mplda-score {snr} mplda ark:- ark:- trials out"
    )
    assert_allclose(read_scores("out"), read_scores("scores"), atol=1e-4)


def test_models_without_snr_ignore_the_snr_options(sh):
    for options in ("--alignment=vector", "--num-components=1"):
        sh(f"ivector-mplda-train {options} {DATA} other")
        sh(f"ivector-mplda-score --test-utt2snr=ark:nowhere other {TABLES} trials out")
        assert_allclose(read_scores("out"), python_scores("other"), atol=1e-4)


def test_posteriors_from_the_gate_give_the_snr_model(sh, fails):
    gate = MixturePlda.load("mplda").backend.gate
    for side in ("train", "enroll", "test"):
        weights = np.exp(gate.log_posteriors(read_side(side)[1]))
        keys = dict(kaldiio.load_ark(f"{side}/ivector.ark"))
        kaldiio.save_ark(f"{side}.post", dict(zip(keys, weights, strict=True)), text=True)
    sh(f"ivector-mplda-train --shrink=none --posteriors=ark:train.post {DATA} other")
    assert "--enroll-posteriors" in fails(f"ivector-mplda-score other {TABLES} trials out")
    options = "--enroll-posteriors=ark:enroll.post --test-posteriors=ark:test.post"
    sh(f"ivector-mplda-score {options} other {TABLES} trials out")
    assert_allclose(read_scores("out"), read_scores("scores"), atol=1e-3)


def test_thresholds_can_change_at_scoring_time(sh, fails):
    train = "ivector-mplda-train --preset=paper --alignment=hard"
    sh(f"{train} --snr-thresholds=12,25 {TRAIN} one; {train} --snr-thresholds=0,15 {TRAIN} two")
    sh(f"ivector-mplda-score --snr-thresholds=0,15 {SNR} one {TABLES} trials out")
    assert_allclose(read_scores("out"), python_scores("two"), atol=1e-4)
    assert np.abs(read_scores("out") - python_scores("one")).max() > 0.1
    for limits, cause in (("12", "need 2 SNR thresholds"), ("25,12", "rising"), ("a,b", "number")):
        assert cause in fails(
            f"ivector-mplda-score --snr-thresholds={limits} {SNR} one {TABLES} trials out"
        )


def test_text_and_binary_copies_lose_nothing(sh, corpus):
    sh("ivector-mplda-copy --binary=false mplda - | tee text | ivector-mplda-copy - again")
    assert (corpus / "text").read_bytes().startswith(b"<MixturePlda> <Version> 3")
    assert (corpus / "again").read_bytes() == (corpus / "mplda").read_bytes()


def test_calibration_applies_only_where_it_was_fitted(sh, fails):
    sh(f"ivector-mplda-calibrate {SNR} mplda {TABLES} trials cal")
    score = "ivector-mplda-score --calibration=cal"
    sh(f"{score} {SNR} 'ivector-mplda-copy --binary=false mplda - |' {TABLES} trials out")
    expected = python_scores(calibration=load_calibration("cal"))
    assert_allclose(read_scores("out"), expected, atol=1e-4)
    assert np.abs(expected - read_scores("scores")).max() > 0.01
    smoothed = "'ivector-mplda-copy --print-args=false --smoothing=0.1 mplda - |'"
    assert "another model" in fails(f"{score} {SNR} {smoothed} {TABLES} trials out")
    assert "another cohort" in fails(f"{score} {SNR} {COHORT} mplda {TABLES} trials out")
    assert "another top-n" in fails(f"{score} {SNR} --top-n=1 mplda {TABLES} trials out")
    assert "--enroll-utt2snr" in fails(f"{score} --missing-snr=prior mplda {TABLES} trials out")


def test_a_calibration_is_refused_for_another_way_to_enrol(sh, fails):
    sh(FIRST_IS_ORIGINAL)
    speakers = f"{SNR} --enroll-spk2utt=ark:enroll/spk2utt"
    sh("awk '{print $1, 1 + NR % 3}' enroll/utt2snr > counts")
    ways = {
        "single utterances": f"{SNR} mplda {TABLES} trials",
        "--num-utts": f"{SNR} --num-utts=ark:counts mplda {TABLES} trials",
        "no copies marked": f"{speakers} mplda {TABLES} trials_multi",
        "--enroll-utt2uniq": f"{speakers} --enroll-utt2uniq=ark:uniq mplda {TABLES} trials_multi",
    }
    for name, fitted in ways.items():
        sh(f"ivector-mplda-calibrate {fitted} cal")
        sh(f"ivector-mplda-score --calibration=cal {fitted} out")
        for other in set(ways.values()) - {fitted}:
            error = fails(f"ivector-mplda-score --calibration=cal {other} out")
            assert name in error.partition("but these")[0]


def test_calibration_takes_durations_with_a_model_that_needs_no_snr(sh, fails):
    sh("awk '{print $1, 2 + NR % 7}' test/utt2snr > utt2dur")
    sh(f"ivector-mplda-train --num-components=1 {DATA} single")
    options = f"{SNR} --test-utt2dur=ark:utt2dur"
    done = sh(f"ivector-mplda-calibrate {options} single {TABLES} trials cal")
    assert "using enroll snr, test snr, test duration" in done.stderr
    sh(f"ivector-mplda-score --calibration=cal {options} single {TABLES} trials out")
    assert "--test-utt2dur" in fails(
        f"ivector-mplda-score --calibration=cal {SNR} single {TABLES} trials out"
    )


def test_adaptation_and_dense_scores_equal_python(sh):
    vectors, snr, speakers = read_side("test")
    sh("""
        ivector-mplda-adapt --utt2snr=ark:test/utt2snr mplda ark:test/ivector.ark adapted
        ivector-mplda-score-dense --utt2snr=ark:test/utt2snr adapted ark:test/spk2utt \
            ark:test/ivector.ark ark:dense
    """)
    own = np.array(speakers) == "spk00003"
    expected = (
        MixturePlda.load("mplda").adapted(vectors, snr).score_recording(vectors[own], snr[own])
    )
    assert_allclose(dict(kaldiio.load_ark("dense"))["spk00003"], expected, atol=1e-4)


def test_info(sh, corpus):
    options = "--utt2snr=ark:test/utt2snr --snr-plot=snr.pdf --posterior-plot=pairs.svg"
    text = sh(f"ivector-mplda-info {options} mplda").stdout.decode()
    assert "components (K): 3" in text
    assert all(f"{mean:.3f}" in text for mean in MixturePlda.load("mplda").snr_means_)
    assert (corpus / "snr.pdf").read_bytes().startswith(b"%PDF")
    assert b"<svg" in (corpus / "pairs.svg").read_bytes()
