"""Run the lines that docs/kaldi-recipes.md tells Kaldi users to write."""

import re
import shutil

import kaldiio
import numpy as np
import pytest

SHIFT = 30  # the new domain lies far from the old one, which only centring on it undoes
# What Kaldi's own scripts would do, with the i-vector extractor of the finished run. The data
# folder is the last argument, or for the extractor the last but one.
STAND_INS = {
    "utils/data/get_utt2dur.sh": 'wav-to-duration "scp:$1/wav.scp" "ark,t:$1/utt2dur"',
    "utils/fix_data_dir.sh": 'LC_ALL=C sort -c -k2 "$1/utt2spk"',
    "steps/make_mfcc.sh": '"$utils/make_features.sh" --nj 2 "${!#}" exp/features',
    "sid/compute_vad_decision.sh": 'test -s "${!#}/feats.scp"',
    "sid/nnet3/xvector/extract_xvectors.sh": """
        "$utils/extract_ivectors.sh" --nj 2 "${@: -3}"
        copy-vector "scp:${!#}/ivector.scp" ark,t:- |
          awk -v by="$SHIFT" '{ for (i = 3; i < NF; i++) $i += by } 1' |
          copy-vector ark:- "ark,scp:${!#}/xvector.ark,${!#}/xvector.scp"
    """,
}


@pytest.fixture
def run_section(sh, utils, monkeypatch, tmp_path):
    for name, script in STAND_INS.items():
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/bash\nset -euo pipefail\n{script}\n")
        path.chmod(0o755)

    def run(heading, setup):
        page = (utils.parent / "docs/kaldi-recipes.md").read_text()
        block = re.search(r"```bash\n(.*?)```", page.partition(f"## {heading}\n")[2], re.DOTALL)[1]
        monkeypatch.setenv("mplda", str(utils.parent))
        block = block.replace("--nj 40", "--nj 2")  # 40 processes would only add start-up time
        return sh(f'PATH=$utils:$PATH train_cmd="run_local.sh --mem 4G"\n{setup}\n{block}')

    return run


@pytest.fixture
def lay_out(librispeech_run, tmp_path):
    """Put a folder of the finished run where a Kaldi recipe has it, without SNRs or durations."""
    (tmp_path / "exp").mkdir()
    (tmp_path / "exp/pooled").symlink_to(librispeech_run.work / "exp/pooled")

    def place(part, name, vectors="exp", kind="xvector"):
        data, folder = tmp_path / "data" / name, tmp_path / vectors / f"{kind}s_{name}"
        shutil.copytree(librispeech_run.work / "data/pooled/protocols/read" / part, data)
        (data / "utt2snr").unlink()
        (data / "utt2dur").unlink()
        folder.mkdir(parents=True)
        (data / "ivector.scp").rename(folder / f"{kind}.scp")

    return place


def eers(report):
    """The first table's EER of each score file."""
    table = report.stdout.decode().split("\n\n")[1].splitlines()[2:]
    return {line.split()[0]: float(line.split()[1]) for line in table}


def test_sre16(run_section, lay_out, librispeech_run, shared, tmp_path, monkeypatch):
    lay_out("train", "sre_combined")
    lay_out("enroll", "sre16_eval_enroll")
    lay_out("test", "sre16_eval_test")
    monkeypatch.setenv("SHIFT", str(SHIFT))
    monkeypatch.chdir(tmp_path)
    for path in tmp_path.glob("exp/xvectors_sre16_*/xvector.scp"):
        moved = {key: vector + SHIFT for key, vector in kaldiio.load_scp(str(path)).items()}
        kaldiio.save_ark(f"{path}.ark", moved, scp=str(path))
    setup = f"""
        mkdir data/sre16_major data/musan_noise; cp -r "$mplda/egs/sre12/conf" .
        grep -v -e -snr data/sre16_eval_enroll/wav.scp > data/sre16_major/wav.scp
        echo "rain cat '{shared}/audio/noise/rain.flac' |" > data/musan_noise/wav.scp
        nnet_dir=exp/pooled/extractor sre16_trials=data/sre16_eval_test/trials_noisy
    """
    assert eers(run_section("sre16", setup))["exp/scores/adapted"] < 35
    scores = [float(row[2]) for row in librispeech_run.rows(tmp_path / "exp/scores/adapted")]
    assert np.median(scores) < 0  # most trials are non-targets
    log = (tmp_path / "exp/mplda/log/adapt.log").read_text()
    n_vectors = 3 * len(librispeech_run.rows(tmp_path / "data/sre16_major/wav.scp"))
    assert f"speakers among {n_vectors} vectors" in log and "Adapted the model" in log
    measured = librispeech_run.rows(tmp_path / "data/sre_combined/utt2snr")
    assert measured == librispeech_run.rows("data/pooled/protocols/read/train/utt2snr")


@pytest.mark.parametrize(
    ("heading", "train", "vectors", "kind"),
    [
        ("voxceleb", "train_combined", "exp/nnet", "xvector"),
        ("voxceleb with i-vectors", "train", "exp", "ivector"),
    ],
)
def test_voxceleb(run_section, lay_out, librispeech_run, tmp_path, heading, train, vectors, kind):
    lay_out("train", train, vectors, kind)
    lay_out("test", "voxceleb1_test", vectors, kind)
    (tmp_path / "data/train/utt2uniq").unlink(missing_ok=True)
    utterances = librispeech_run.rows("data/pooled/protocols/read/test/utt2spk")[::6]
    lines = (
        f"{first} {second} {'target' if one == other else 'nontarget'}\n"
        for first, one in utterances
        for second, other in utterances
        if first < second
    )
    (tmp_path / "trials").write_text("".join(lines))
    results = eers(run_section(heading, "nnet_dir=exp/nnet voxceleb1_trials=trials"))
    assert results["exp/scores_voxceleb1_test"] < 35


def test_keeping_utt2snr(run_section, tmp_path):
    setup = r"""mkdir -p data/{train,dev,train_1k,train_b,both}
        printf 'a 5\r\nb 15.5 \r\n\r\n' > data/train/utt2snr; echo 'c 25' > data/dev/utt2snr
        echo 'b s' > data/train_1k/utt2spk; printf '%s s\n' a-b b-b > data/train_b/utt2spk
        printf '%s s\n' a b c silent > data/both/utt2spk"""
    run_section("Keeping utt2snr", setup)
    expected = {
        "train_1k": "b 15.5\n",
        "train_b": "a-b 5\nb-b 15.5\n",
        "both": "a 5\nb 15.5\nc 25\n",
    }
    for name, text in expected.items():
        assert (tmp_path / "data" / name / "utt2snr").read_text() == text
