"""ivector-mplda-eval, from files to report."""

import csv
import json
import random
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kaldi_mplda.cli.evaluate import PROGRAM
from kaldi_mplda.errors import InputError
from kaldi_mplda.formats import columns
from kaldi_mplda.kaldi.score_files import LabelledTrials
from kaldi_mplda.scores.metrics import compute_metrics

TRIALS = "a x target\na y nontarget\nb x nontarget\nb y target\n"
SCORES = "a x 2\na y 1\nb x 0\nb y 1\n"  # EER 25%


@pytest.fixture
def evaluate(tmp_path, monkeypatch, capsys):
    """Run in this process on the given files; return status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(arguments="trials scores", **files):
        for name, text in ({"trials": TRIALS, "scores": SCORES} | files).items():
            Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        words = arguments.split() if isinstance(arguments, str) else arguments
        return PROGRAM.run(["--print-args=false", *words]), *capsys.readouterr()

    return run


@pytest.fixture
def recipe(tmp_path):
    """Simulated trials and two systems' scores, where the documented example looks for them."""
    rng = np.random.default_rng(0)
    tests = [(f"s{s}-{u}", f"s{s}") for s in range(25) for u in range(8)]
    trials = [(f"s{s}", test, f"s{s}" == speaker) for s in range(25) for test, speaker in tests]
    files = {
        "data/test/trials": [f"{e} {t} {'target' if y else 'nontarget'}" for e, t, y in trials],
        "data/test/utt2spk": [" ".join(row) for row in tests],
        "data/test/utt2snr": [f"{test} {rng.uniform(0, 40):.1f}" for test, _ in tests],
        "exp/plda/scores": [f"{e} {t} {rng.normal(1 * y):.5f}" for e, t, y in trials],
        "exp/mplda/scores": [f"{e} {t} {rng.normal(3 * y):.5f}" for e, t, y in trials],
    }
    for name, lines in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("\n".join(lines) + "\n")


def test_table_json_and_plots_agree(sh, recipe, tmp_path):
    command = (
        "ivector-mplda-eval --json=out.json --snr-plot=snr.svg --det-plot=det.pdf "
        "--test-utt2snr=ark:data/test/utt2snr --utt2spk=ark:data/test/utt2spk "
        "data/test/trials exp/plda/scores exp/mplda/scores"
    )
    table = sh(command).stdout.decode()
    base, ours = json.loads((tmp_path / "out.json").read_text())["systems"]
    gain = ours["differences"]["eer_percent"]
    assert gain["significant"]
    assert gain["value"] == ours["eer_percent"] - base["eer_percent"] < gain["interval"][1] < 0
    assert sum(band["n_targets"] for band in ours["bands"]) == ours["n_targets"] == 200
    assert re.search(rf"exp/mplda/scores +{ours['eer_percent']:.2f} ", table)
    assert "{:+.2f} [{:+.2f}, {:+.2f}]*".format(gain["value"], *gain["interval"]) in table
    assert (tmp_path / "det.pdf").read_bytes().startswith(b"%PDF")
    assert b"<svg" in (tmp_path / "snr.svg").read_bytes()


def test_groups_safe_thresholds_and_identification_reach_every_output(sh, recipe, tmp_path):
    names = ["=1+1", "US English", "007", 'a,"b"', "@x"]
    (tmp_path / "groups").write_text("".join(f"s{s}\t{names[s % 5]}\r\n" for s in range(25)))
    table = sh(
        "ivector-mplda-eval --json=out.json --csv=out.csv --names=-a,b --ranks=1,3 "
        "--identification-plot=id.svg --false-alarm-rates=0.05 --test-utt2group=ark:groups "
        "--test-utt2snr=ark:data/test/utt2snr --utt2spk=ark:data/test/utt2spk "
        "data/test/trials exp/plda/scores exp/mplda/scores"
    ).stdout.decode()
    ours = json.loads((tmp_path / "out.json").read_text())["systems"][1]
    (point,), groups = ours["operating_points"], {own["group"]: own for own in ours["groups"]}
    assert list(groups) == sorted(names)
    assert point["threshold"] < point["safe_threshold"] == point["threshold_interval"][1]
    assert f"{point['safe_threshold']:.9g}" in table
    (errors,) = groups["US English"]["shared_thresholds"]
    assert errors["threshold"] == point["threshold"]
    counts = rf"40 +{errors['n_misses']} +\S+ +960 +{errors['n_false_alarms']} "
    assert re.search(rf"US English +\S+ +{counts}", table)
    assert re.search(rf"b +{100 * ours['identification']['rank_rates']['1']:.2f} ", table)
    assert b"<svg" in (tmp_path / "id.svg").read_bytes()

    with open(tmp_path / "out.csv", newline="") as stream:
        rows = list(csv.DictReader(stream, quoting=csv.QUOTE_NONNUMERIC))
    assert [row["system"] for row in rows] == ["'-a"] * 11 + ["b"] * 11
    assert [row["group"] for row in rows[-5:]] == ["007", "'=1+1", "'@x", "US English", 'a,"b"']
    assert rows[-2]["shared_thresholds.1.n_false_alarms"] == errors["n_false_alarms"]
    assert rows[11]["intervals.eer_percent.high"] == ours["intervals"]["eer_percent"][1]


def test_mistakes_with_groups_and_ranks_are_named(evaluate):
    for options, cause in [
        ("--test-utt2group=ark:groups", "groups: no group for 1 of the 2 test utterances: 'y'"),
        ("--ranks=1.5", "--ranks: a rank is a whole number"),
        ("--csv=- --json=-", "only one of"),
    ]:
        status, output, log = evaluate(f"{options} trials scores", groups="x child\n")
        assert (status, output) == (255, "")
        assert cause in log


def test_the_examples_in_the_manual(sh, recipe):
    manual = (Path(__file__).parents[2] / "docs/evaluation.md").read_text()
    assert b"minus the first" in sh(re.search(r"```sh\n(.*?)```", manual, re.S)[1]).stdout
    python = re.search(r"```python\n(.*?)```", manual, re.S)[1]
    assert b"Interval(low=" in sh(f"{sys.executable} -", stdin=python.encode()).stdout


def test_agrees_with_compute_eer(sh, kaldi, recipe):
    piped = "'cat data/test/trials |' - <(sort -r exp/mplda/scores) < exp/plda/scores"
    report = json.loads(sh(f"ivector-mplda-eval --json=/dev/stdout {piped}").stdout)
    for name, ours in zip(["plda", "mplda"], report["systems"], strict=True):
        pasted = f"paste -d' ' exp/{name}/scores data/test/trials | cut -d' ' -f3,6"
        theirs = float(sh(f"{pasted} | compute-eer -").stdout)
        assert ours["eer_percent"] == pytest.approx(theirs, abs=100 / ours["n_targets"])


def test_a_plain_run_imports_neither_scipy_nor_matplotlib(sh, recipe):
    command = "PYTHONPROFILEIMPORTTIME=1 ivector-mplda-eval data/test/trials exp/plda/scores"
    imported = set(re.findall(r"\| +(\w+)$", sh(command).stderr, re.M))
    assert imported & {"numpy", "scipy", "matplotlib"} == {"numpy"}


def rename(text, *keys):
    return re.sub(r"\b[abxy]\b", lambda match: keys["abxy".index(match[0])], text)


FORMS = {
    "tabs": lambda text: text.replace(" ", "\t"),
    "runs of spaces": lambda text: " " + text.replace(" ", "   ").replace("\n", " \n"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "no final newline": str.strip,
    "non-ASCII keys": lambda text: rename(text, "é", "话", "Ω", "ü\u00a0ü"),
    "numeric keys": lambda text: rename(text, "1", "0", "007", "7"),
    "quotes and commas": lambda text: rename(text, '"a', "b,c", "'#", "NaN"),
    "label case": lambda text: text.replace(" target", " Target").replace("non", "NON"),
    "number spellings": lambda text: text.replace(" 2", " +2e1").replace(" 1", " 1."),
    "reversed": lambda text: "".join(text.splitlines(True)[:: -1 if "target" in text else 1]),
    "VoxCeleb": lambda text: "1 a x\n0 a y\n0 b x\n1 b y\n" if "target" in text else text,
    "other trials scored": lambda text: text if "target" in text else f"c x 9\n{text}x a 9\n",
    "all repeated": lambda text: text * 2,
}


@pytest.mark.parametrize("form", FORMS)
def test_files_as_people_save_them(evaluate, form):
    files = {"trials": FORMS[form](TRIALS), "scores": FORMS[form](SCORES)}
    status, out, _ = evaluate("--json=- trials scores", **files)
    assert (status, json.loads(out)["systems"][0]["eer_percent"]) == (0, 25)


def test_a_labelled_score_file_alone_gives_the_same_report(evaluate):
    both = "a x 2 target\na y 1 nontarget\nb x 0 nontarget\nb y 1 target\n"
    options = "--names=x --json=- --utt2spk=ark:table --false-alarm-rates=0.5"
    expected = evaluate(f"{options} trials scores", table="x a\ny b\n")[:2]
    assert (
        evaluate(f"{options} both", both=both)[:2]
        == expected
        == evaluate(f"{options} both scores")[:2]
    )
    assert expected[0] == 0


def test_several_priors_and_false_alarm_rates(evaluate, recipe):
    files = "data/test/trials exp/mplda/scores"
    _, table, _ = evaluate(f"--p-target=0.05,0.3 --false-alarm-rates=0.1,0.01 --json=out {files}")
    (system,) = json.loads(Path("out").read_text())["systems"]
    for prior, found in zip((0.05, 0.3), system["detection_costs"], strict=True):
        (alone,) = json.loads(evaluate(f"--p-target={prior} --json=- {files}")[1])["systems"]
        assert found == {"p_target": prior, "c_miss": 1, "c_fa": 1} | {
            k: alone[k] for k in found if "dcf" in k
        }
        assert re.search(rf"scores +{prior} +{alone['min_dcf']:.4f} ", table)
    assert system["min_dcf"] == system["detection_costs"][0]["min_dcf"]
    for percent, point in zip((10, 1), system["operating_points"], strict=True):
        assert point["actual_false_alarm_rate"] == point["false_alarm_rate"] == percent / 100
        assert re.search(
            rf" {percent} +{point['threshold']} +{100 * point['miss_rate']:.2f} ", table
        )
    assert "too few to measure" in evaluate(f"--false-alarm-rates=1e-5 {files}")[2]


def test_distances_are_pointed_out(evaluate):
    log = evaluate(scores="a x 0\na y 1\nb x 2\nb y 1\n")[2]
    assert re.search("WARNING.* scores: .*wrong way, as distances.* EER of 25.00%", log)


def test_running_out_of_memory_is_explained(evaluate, monkeypatch):
    monkeypatch.setattr("kaldi_mplda.scores.comparison.measure", lambda *_, **__: np.empty(1 << 55))
    assert re.search("ERROR.* out of memory while working on trials scores .*split", evaluate()[2])
    monkeypatch.setattr(columns.Lines, "column", lambda *_: np.empty(1 << 55))
    assert re.search(r"ERROR.* memory while reading trials \(Unable.*more memory", evaluate()[2])


def test_sre12_labels(evaluate):
    trials = "a x known_target\na y known_nontarget\nb x unknown_nontarget\nb y unknown_nontarget\n"
    files = {"trials": trials, "scores": "a x 9\na y 9\nb x 0\nb y 0\n"}
    _, out, err = evaluate("--json=- trials scores", **files)
    assert json.loads(out)["systems"][0]["act_c_primary"] == pytest.approx((99 + 999) / 4)
    assert "WARNING" not in err
    assert "no unknown non-targets" in evaluate(trials=trials.replace("unknown", "known"))[2]
    assert "2 non-targets of no stated kind" in evaluate(trials=trials.replace("unknown_", ""))[2]


def test_a_band_with_one_kind_of_trial_and_a_skipped_snr(evaluate):
    files = {"trials": TRIALS + "a z nontarget\n", "scores": SCORES + "a z 0\n"}
    arguments = "--test-utt2snr=ark:snr --missing-snr=skip --json=out trials scores"
    _, out, err = evaluate(arguments, snr="x +6\nz 1e1\n", **files)
    low, high = json.loads(Path("out").read_text())["systems"][0]["bands"]
    assert (low["snr_low"], low["snr_high"], low["eer_percent"]) == (None, 10, 0)
    assert (high["n_targets"], high["n_nontargets"], high["eer_percent"]) == (0, 1, None)
    assert "10 to 15 dB: 0 targets" in out
    assert "no SNR for 1 of the 3 test utterances: 'y'" in err


def test_an_enrolment_takes_its_speaker_from_the_table_or_from_its_targets(tmp_path):
    (tmp_path / "trials").write_text(TRIALS + "c x nontarget\nd x nontarget\n")
    speakers = LabelledTrials(str(tmp_path / "trials")).speakers({"x": "X", "y": "Y", "c": "Y"})
    assert speakers == (["X", "Y", "Y", "d"], ["X", "Y"])


SNR, SPEAKERS = "--test-utt2snr=ark:table trials scores", "--utt2spk=ark:table trials scores"
MISTAKES = [
    ({"scores": SCORES[6:]}, "scores: no score for 1 of the 4 trials in trials: 'a x'"),
    ({"scores": "x a 1\n"}, "no score for 4 .*it has keys such as 'x a'"),
    ({"scores": ""}, "scores: there are no scores"),
    ({"scores": SCORES + "a x 5\n"}, "scores: line [15] .* different score"),
    ({"scores": SCORES.replace("2", "nan")}, "scores: line 1 .* not finite"),
    ({"scores": "\n" + SCORES.replace("0", "-inf")}, "scores: line 4 .* not finite"),
    ({"scores": SCORES.replace("0", "0,5")}, "scores: line 3 .* decimal comma"),
    ({"scores": SCORES.replace("0", "1_0")}, "scores: line 3 .* not a number"),
    ({"scores": "who what how\n" + SCORES}, "scores: line 1 .* header row"),
    ({"scores": SCORES[:-3]}, "scores: line 4 .* score is missing"),
    ({"scores": "2\n1\n"}, "scores: line 1 .* too few columns.* --score-columns"),
    ({"scores": "a|x|2\n"}, "scores: line 1 .*spaces or tabs"),
    ({"scores": "a x 2 3\n"}, "scores: line 1 .* too many columns.* --score-columns"),
    ({"arguments": "scores"}, "scores: line 1 .* alone needs a score and a label"),
    ({"arguments": "trials"}, "trials: line 1 .* alone needs a score and a label"),
    ({"arguments": "--utt2spk=ark:x scores", "scores": "1.5 tgt\n0 imp"}, "has no keys"),
    ({"arguments": "--false-alarm-rates=1 trials scores"}, "--false-alarm-rates: .* below 1"),
    ({"arguments": "--p-target=0.1,x trials scores"}, "--p-target: 'x' is not a number"),
    ({"scores": TRIALS}, "scores: line 1 .* is this a trial list"),
    ({"scores": SCORES.encode("utf-16")}, "scores: .*UTF-16"),
    ({"scores": b"\x1f\x8b\x08"}, "scores: .*gunzip"),
    ({"scores": b"a \xe9 1\n"}, "scores: .*not UTF-8"),
    ({"trials": ""}, "trials: there are no trials"),
    ({"trials": "a x\n"}, "trials: line 1 .* label is missing"),
    ({"trials": "who what how\n" + TRIALS}, "trials: line 1 .* header row"),
    ({"trials": TRIALS + "a x nontarget\n"}, "trials: trial 'a x' has conflicting labels"),
    ({"trials": "a x target\n"}, "trials: none of the 1 trials is a non-target"),
    ({"arguments": "scores trials"}, "scores: line 1 .* is this a score file"),
    ({"arguments": "trials absent"}, "cannot read absent"),
    ({"arguments": "trials ark:scores"}, "drop 'ark:'"),
    ({"arguments": ["trials", "cat scores; false |"]}, "failed with status 1"),
    ({"arguments": "--names=a,b trials scores"}, "2 names for 1"),
    ({"arguments": "--p-target=1 trials scores"}, "prior must lie between"),
    ({"arguments": "--confidence=95 trials scores"}, "confidence must lie between"),
    ({"arguments": "--snr-bands=20,10 trials scores"}, "--snr-bands: .* rise"),
    ({"arguments": "--snr-plot=a.png trials scores"}, "needs --test-utt2snr"),
    ({"arguments": "--det-plot=a.jpg trials scores"}, "a.jpg: .* .png, .pdf or .svg"),
    ({"arguments": "--det-plot=a.svg --json=no/out trials scores"}, "cannot write no/out"),
    ({"arguments": "--det-plot=a.svg --json=/dev/full trials scores"}, "No space left"),
    ({"arguments": "--test-utt2snr=table trials scores", "table": "x 1\n"}, "ark:"),
    ({"arguments": SNR, "table": "x 1\n"}, "table: no SNR for 1 .*'y' .*'x'.; --missing-snr=skip"),
    ({"arguments": SNR, "table": "x 1\ny nan\n"}, "table.*'y'.* not finite"),
    ({"arguments": SNR, "table": "x 1\ny 2\nx 3\n"}, "table.*'x'"),
    ({"arguments": SPEAKERS, "table": "x a\n"}, "table: no speaker for 1 .*'y' .*'x'"),
    ({"arguments": SPEAKERS, "table": "a x y\n"}, "table.* expected one value"),
    ({"arguments": SPEAKERS, "table": "a a\nx x\ny y\n"}, "table: target trial 'a x' joins two"),
]


@pytest.mark.parametrize(("case", "message"), MISTAKES)
def test_a_mistake_gives_one_error_and_no_output(evaluate, tmp_path, case, message):
    status, out, err = evaluate(**case)
    assert (status, out) == (255, "")
    assert re.fullmatch(f"(LOG .*\n)*ERROR .*{message}.*\n", err)
    assert {path.name for path in tmp_path.iterdir()} <= {"trials", "scores", "table"}


@given(st.integers(0, 999), st.booleans())
def test_join_across_blocks_with_repeats_and_extras(tmp_path, monkeypatch, seed, shuffled):
    monkeypatch.setattr(columns, "CHUNK_BYTES", 64)
    rng = random.Random(seed)
    scores = {(e, t): rng.randrange(9) for e in range(5) for t in range(8)}
    listed = [(0, 0), (0, 1), *rng.choices(list(scores), k=30)]
    scored = rng.sample(list(scores), len(scores)) if shuffled else listed
    (tmp_path / "t").write_text("".join(f"{int(e == t)} e{e} t{t}\n" for e, t in listed))
    (tmp_path / "s").write_text("".join(f"e{e} t{t} {scores[e, t]}\n" for e, t in scored))
    trials = LabelledTrials(str(tmp_path / "t"))
    assert trials.read_scores(str(tmp_path / "s")).tolist() == [scores[pair] for pair in listed]
    assert trials.is_target.tolist() == [e == t for e, t in listed]


def test_damaged_score_files_are_read_or_refused(tmp_path):
    (tmp_path / "trials").write_text(TRIALS)
    trials, rng, outcomes = LabelledTrials(str(tmp_path / "trials")), random.Random(0), set()
    for _ in range(400):
        data = bytearray(SCORES.encode())
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(data))
            data[start : start + rng.randrange(3)] = rng.choices(
                b' \n\r\t\0\xff-e9,"', k=rng.randrange(3)
            )
        (tmp_path / "scores").write_bytes(data)
        try:
            scores = trials.read_scores(str(tmp_path / "scores"))
        except InputError:
            outcomes.add("refused")
        else:
            assert 0 <= compute_metrics(scores, trials.is_target).eer_percent <= 100
            outcomes.add("read")
    assert outcomes == {"read", "refused"}
