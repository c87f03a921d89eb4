"""The LibriSpeech recipe, and through it the stages that both recipes share."""

import fcntl
import os
import shutil
import sys

import numpy as np
import pytest
import soundfile

from kaldi_mplda import MixturePlda


def test_from_audio_to_table_and_plots(librispeech_run):
    rows = librispeech_run.rows("exp/RESULTS")[1:]
    assert len(rows) == 12
    eer = {name: [float(row[5]) for row in rows if row[1] == name] for name in ("clean", "noisy")}
    assert np.mean(eer["clean"]) < np.mean(eer["noisy"]) and max(eer["noisy"]) < 45
    for plot in ("det.pdf", "eer_by_snr.pdf"):
        path = librispeech_run.work / "exp/results/pooled/noisy" / plot
        assert path.read_bytes().startswith(b"%PDF")
    assert len({str(scores) for scores in librispeech_run.scores().values()}) == 6


def test_the_default_system_is_calibrated_and_knows_durations(librispeech_run):
    work, folder = librispeech_run.work, "exp/backend/pooled/read/default"
    assert "scores: calibrated" in MixturePlda.load(work / folder / "model").summary()
    assert "--utt2dur" in (work / folder / "log/train.1.log").read_text()
    assert "--test-utt2dur" in next(work.glob(f"{folder}/log/scores/*/score.sh")).read_text()
    for part in ("train", "enroll", "test"):
        durations, speakers = (
            librispeech_run.table(f"data/pooled/protocols/read/{part}/{name}")
            for name in ("utt2dur", "utt2spk")
        )
        assert durations.keys() == speakers.keys()


def test_features_have_60_dimensions(librispeech_run, sh, monkeypatch):
    monkeypatch.setenv("work", str(librispeech_run.work))
    assert sh('cd "$work"; feat-to-dim scp:data/pooled/all/feats.scp -').stdout.strip() == b"60"


def test_targets_cross_chapters_and_test_noise_is_unseen(librispeech):
    librispeech.run(*librispeech.corpus, "--stop-stage=0", "--max-utts=5", "--genders=Male,female")
    seen = set()
    for gender in ("male", "female"):
        folder = f"data/{gender}/protocols/read"
        enrolled = librispeech.table(f"{folder}/enroll/spk2utt")
        trained = librispeech.table(f"{folder}/train/spk2utt")
        assert {len(keys.split()) for keys in trained.values()} == {15}
        trials = librispeech.rows(f"{folder}/test/trials_noisy")
        for model, test, label in trials:
            speaker, chapter = test.split("-")[:2]
            kind = "known_nontarget" if speaker in enrolled else "unknown_nontarget"
            assert label == ("target" if speaker == model else kind)
            assert f"{speaker}-{chapter}-" not in enrolled[model]
            assert speaker not in trained and speaker not in seen
        seen |= {test.split("-")[0] for _, test, _ in trials}
    train, test = (librispeech.table(f"data/noise/{name}.scp") for name in ("train", "test"))
    assert train and test and set(train.values()).isdisjoint(test.values())


def test_a_later_stage_gives_the_same_results(librispeech_run, tmp_path):
    again = librispeech_run.copy(tmp_path / "again")
    sizes = ["--num-gauss=32", "--ubm-iters=1", "--ivector-dim=40", "--extractor-iters=3"]
    again.run("--stage=2", "--nj=2", *sizes)
    assert again.scores() == librispeech_run.scores()
    assert again.rows("exp/RESULTS") == librispeech_run.rows("exp/RESULTS")


def test_scores_do_not_depend_on_the_jobs(librispeech_run, tmp_path, largest_difference):
    again = librispeech_run.copy(tmp_path / "again")
    again.run("--stage=6", "--stop-stage=8", "--nj=1")
    assert largest_difference(again.scores(), librispeech_run.scores()) < 1e-3


def test_nothing_stale_is_used(librispeech_run, tmp_path):
    run = librispeech_run.copy(tmp_path / "again")
    assert "use --stage 5" in run.error("--stage=7", "--num-gauss=64")
    assert "use --stage 0" in run.error("--stage=7", "--genders=male")
    assert (run.work / "exp/RESULTS").exists()
    (run.work / "exp/pooled/audio/run1/wav.2.ark").write_bytes(b"")
    messages = run.run("--stage=3", "--nj=2", status=1).stderr
    assert "see exp/pooled/snr/run1/log/compute_snr.2.log" in messages
    assert f"failed; see {run.work}/exp/log/stage3.log" in messages
    for name in ("exp/RESULTS", "exp/results", "data/pooled/all/utt2snr", "exp/log/stage4.log"):
        assert not (run.work / name).exists()
    assert "start from --stage 3" in run.error("--stage=8")


def test_a_silent_file_does_not_stop_the_run(librispeech, kaldi, shared, tmp_path):
    corpus = tmp_path / "LibriSpeech"
    shutil.copytree(shared / "audio/LibriSpeech", corpus, copy_function=shutil.copyfile)
    silent = ["eval-small/1088/134318/1088-134318-0000", "eval-small/1088/134315/1088-134315-0000"]
    for name in [*silent, "train-small/19/198/" + min(corpus.glob("train-small/19/198/*")).stem]:
        soundfile.write(corpus / f"{name}.flac", np.zeros(16000), 16000)
    librispeech.run(
        *librispeech.corpus,
        *("--corpus", corpus, "--genders=female", "--max-utts=4", "--nj=1"),
        *("--num-gauss=8", "--ubm-iters=0", "--ivector-dim=10", "--extractor-iters=1"),
    )
    assert "1088-134318-0000" not in librispeech.table("data/female/all/utt2snr")
    for scores in librispeech.scores().values():
        assert ["1088", "1088-134318-0000"] in [row[:2] for row in scores]
    assert len(librispeech.rows("exp/RESULTS")) == 13


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--corpus=nowhere", "nowhere is not a folder"),
        ("--corpus=.", "SPEAKERS.TXT is missing"),
        ("--noise=", "give --noise DIR"),
        ("--noise=.", "there is no WAV"),
        ("--eval-sets=dev-clean", "found: eval-small, train-small"),
        ("--eval-sets=train-small", "share the speakers"),
        ("--nj=0", "--nj must be a whole number"),
        ("--systems=best", "not 'best'"),
        ("--snr-thresholds=12", "takes 2 numbers"),
        ("--cmd=no-such.pl", "'no-such.pl' is not on PATH"),
        ("--stage=4", "no stages from 4 to 1"),
        ("--colour=red", "unknown option"),
    ],
)
def test_bad_options_are_reported_before_any_work(librispeech, option, message):
    assert message in librispeech.error(*librispeech.corpus, "--stop-stage=1", option)
    assert not list(librispeech.work.glob("exp/stages/[0-9]"))


def without_kaldi(**more):
    return {**os.environ, "PATH": f"{os.path.dirname(sys.executable)}:/usr/bin:/bin", **more}


def test_missing_programs_are_reported_before_any_work(librispeech):
    error = librispeech.error(*librispeech.corpus, env=without_kaldi(KALDI_ROOT=""))
    assert "compute-mfcc-feats" in error and "ivector-plda-scoring" in error
    assert not (librispeech.work / "data").exists()


def test_kaldi_root_names_a_source_build(librispeech_run, tmp_path):
    (tmp_path / "kaldi/src").mkdir(parents=True)
    (tmp_path / "kaldi/src/ivectorbin").symlink_to(os.path.dirname(shutil.which("ivector-mean")))
    run = librispeech_run.copy(tmp_path / "again")
    run.run(
        "--stage=7",
        "--stop-stage=8",
        "--systems=kaldi",
        env=without_kaldi(KALDI_ROOT=f"{tmp_path}/kaldi"),
    )
    name = "exp/backend/pooled/read/kaldi/scores"
    assert run.scores() == {name: librispeech_run.rows(name)}


def test_other_peoples_folders_and_runs_are_left_alone(librispeech):
    precious = librispeech.work / "exp/results"
    precious.mkdir(parents=True)
    options = [*librispeech.corpus, "--stop-stage=0"]
    assert "not from this recipe" in librispeech.error(*options)
    precious.rmdir()
    librispeech.run(*options)
    with open(librispeech.work / "exp/stages/lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "another run" in librispeech.error(*options)


def test_inputs_in_a_folder_that_the_recipe_rewrites_are_refused(librispeech, shared):
    librispeech.run(*librispeech.corpus, "--stop-stage=0")
    noise = shutil.copytree(shared / "audio/noise", librispeech.work / "data/noise/mine")
    error = librispeech.error(*librispeech.corpus, "--stop-stage=0", "--noise", noise)
    assert "--noise must not be in data/noise" in error
    assert (noise / "rain.flac").exists()


def test_the_demo_leaves_a_users_data_alone(sh, fails, utils, tmp_path):
    sh("mkdir -p data/train; echo 's u' > data/train/spk2utt")
    assert "not from the demo" in fails('"$utils/../egs/demo/run.sh" data', status=1)
    assert (tmp_path / "data/train/spk2utt").read_text() == "s u\n"
