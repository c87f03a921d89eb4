"""The job runners, and the steps on a user's own data folders."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.conftest import require

pytestmark = pytest.mark.usefixtures("utils")


def test_jobs_follow_kaldis_convention(sh, tmp_path):
    sh(r"""
        "$utils/run_local.sh" --mem 4G JOB=1:3 --max-jobs-run 2 log/a.JOB.log \
            echo "it's JOB, \$HOME" \| tr a-z A-Z \> out.JOB
        "$utils/run_local.sh" log/single.log echo JOB""")
    assert (tmp_path / "out.3").read_text() == "IT'S 3, $HOME\n"
    assert "\nJOB\n" in (tmp_path / "log/single.log").read_text()


@pytest.mark.parametrize("command", ["test JOB != 2", r"test JOB != 2 \| cat"])
def test_a_failed_job_is_named(sh, command):
    done = sh(f'"$utils/run_local.sh" JOB=1:3 a.JOB.log {command}', status=1)
    assert "1 of 3 jobs failed; see a.2.log" in done.stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [("JOB=3:1 a.JOB.log true", "must rise"), ("JOB=1:2 a.log true", "share"), ("a.log", "usage")],
)
def test_a_bad_job_line(fails, line, message):
    assert message in fails(f'"$utils/run_local.sh" {line}', status=1)


@pytest.fixture
def data(tmp_path, shared):
    """A data folder as Windows saves it: three utterances, the last silent."""
    for name, clip in zip("ab", sorted(shared.glob("audio/*/*/19/*/*.flac")), strict=False):
        shutil.copyfile(clip, tmp_path / f"{name} 1.flac")
    soundfile.write(tmp_path / "c 1.flac", np.zeros(8000), 8000)
    folder = tmp_path / "data"
    folder.mkdir()
    (folder / "wav.scp").write_text("\ufeffa a 1.flac\r\n\r\nb b 1.flac\r\nc c 1.flac")
    (folder / "utt2spk").write_text("a s\r\nb s\r\nc t\r\n")
    (tmp_path / "noise.scp").write_text(f"rain {shared}/audio/noise/rain.flac\n")
    return folder


def test_snr_in_jobs_is_that_of_one_run(sh, data, tmp_path):
    sh('"$utils/compute_snr.sh" --nj 9 data exp; compute-snr scp:data/wav.scp ark,t:one')
    assert (data / "utt2snr").read_text() == (tmp_path / "one").read_text()
    (data / "segments").write_text("a1 a 0 2.5\na2 a 2.5 5\nb1 b 0 -1\n")
    sh("""\"$utils/compute_snr.sh" --nj 2 data exp
        compute-snr --segments=data/segments scp:data/wav.scp ark,t:one""")
    assert (data / "utt2snr").read_text() == (tmp_path / "one").read_text()
    assert len((data / "utt2snr").read_text().splitlines()) == 3


def test_noisy_copies_make_a_data_folder(sh, data, tmp_path):
    for nj in (1, 3):
        sh(f'"$utils/add_noise.sh" --nj {nj} --snr 0:20 --suffix -n data noise.scp new{nj} exp{nj}')
    assert (tmp_path / "new3/utt2uniq").read_text() == "a-n a\nb-n b\nc-n c\n"
    assert (tmp_path / "new3/spk2utt").read_text() == "s a-n b-n\nt c-n\n"
    sh("cat exp3/wav.?.ark | cmp - exp1/wav.1.ark")


def test_a_users_own_runner_gets_plain_words(sh, data, tmp_path):
    """Like Kaldi's runners, this one joins its arguments into one line for the shell."""
    (tmp_path / "my.sh").write_text(
        '#!/bin/bash\n[ "$1 $2 $3" = "--mem 2G JOB=1:2" ] || exit 1\nline="${*:5} > $4 2>&1"\n'
        'for n in 1 2; do bash -c "${line//JOB/$n}" || exit 1; done\n'
    )
    (tmp_path / "my.sh").chmod(0o755)
    sh('"$utils/compute_snr.sh" --nj 2 --cmd "./my.sh --mem 2G" data exp')
    assert (data / "utt2snr").read_text().split()[::2] == ["a", "b"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compute_snr.sh data 'my exp'", "cannot take the path 'my exp'"),
        ("compute_snr.sh nowhere exp", "nowhere/wav.scp is missing"),
        ("add_noise.sh data noise.scp new exp", "--snr is required"),
        ("add_noise.sh --snr 6 data noise.scp ./data exp", "a folder of their own"),
        ("add_noise.sh --snr 6 --utt-list noise.scp data noise.scp new exp", "1 utterances: rain"),
        ("copy_snr.sh data data", "utt2snr is missing"),
    ],
)
def test_bad_arguments(fails, data, line, message):
    assert message in fails(f'"$utils"/{line}', status=1)


def test_snrs_that_disagree_are_not_copied(sh, fails, data):
    sh("mkdir x y; echo a 5 > x/utt2snr; echo a 6 > y/utt2snr")
    assert "a has two different SNRs" in fails('"$utils/copy_snr.sh" data x y', status=1)
    assert "--utt-suffix right" in fails('"$utils/copy_snr.sh" --utt-suffix -b data x', status=1)


def test_trials_that_kaldi_drops_fail_the_step(sh, fails, kaldi, tmp_path):
    sh(r"""echo '<Plda> [ 0 0 ] [
        1 0
        0 1 ] [ 2 1 ] </Plda>' > plda; echo 'a [ 1 2 ]' > v; printf 'a a\na b\n' > trials
        echo old > scores""")
    line = '"$utils/score_trials.sh" --nj 1 trials scores ivector-plda-scoring plda ark:v ark:v'
    assert "only 1 of the 2 trials" in fails(line, status=1)
    assert not (tmp_path / "scores").exists()


def test_slurm(sh, librispeech_run, monkeypatch):
    path = os.environ["PATH"] + ":/usr/sbin"
    programs = ("slurmctld", "slurmd", "munged", "sbatch", "ss")
    require(all(shutil.which(name, path=path) for name in programs), "Slurm is not installed")
    require(os.geteuid() == 0, "starting Slurm needs root")
    monkeypatch.setenv("here", str(Path(__file__).parent))
    monkeypatch.setenv("run", str(librispeech_run.work))
    report = sh('"$here/with_slurm.sh" "$here/check_slurm.sh" "$run" "on Slurm"').stdout.decode()
    assert "in 3 jobs: 0 out of order" in report
    assert "a failed job failed its stage" in report
