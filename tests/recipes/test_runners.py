"""The job runners, run_local.sh and run_slurm.sh."""

import os
import shutil
from pathlib import Path

import pytest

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
    [
        ("JOB=3:1 a.JOB.log true", "must rise"),
        ("JOB=1:2 a.log true", "share"),
        ("a.log", "usage"),
        ("-pcpu a.log echo x", "leave a space"),
        ("--mem JOB=1:2 a.JOB.log true", "--mem needs a value"),
        ("-tc 0 a.log true", "-tc takes a whole number"),
    ],
)
def test_a_bad_job_line(fails, line, message):
    assert message in fails(f'"$utils/run_local.sh" {line}', status=1)


@pytest.fixture
def sbatch(tmp_path, monkeypatch):
    """A stand-in that notes its arguments, and runs the first job on a node with three CPUs."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/sbatch").write_text(
        '#!/bin/bash\necho "$@" > asked; log=${*: -1}; log=${log#--output=}\n'
        'SLURM_ARRAY_TASK_ID=1 SLURM_CPUS_ON_NODE=3 bash > "${log/\\%a/1}"\n'
    )
    (tmp_path / "bin/sbatch").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    return tmp_path / "asked"


@pytest.mark.parametrize(
    ("options", "requests"),
    [
        ("--partition=x", "--partition=x"),
        ("--partition x --gres=gpu:1", "--partition=x --gres=gpu:1"),
        ("-p x -N1", "-p x -N 1"),
        ("--exclusive", "--exclusive"),
        ("--exclusive user --nice 5 --requeue", "--exclusive=user --nice=5 --requeue"),
        ("-V -cwd -sync y --gpu 0", ""),
        ("-l mem_free=2G,ram_free=2G,gpu=1 -l arch=*64*", "--gpus=1 --mem=2G"),
        ("-pe smp 2", "--cpus-per-task=2"),
        ("--num_threads 2", "--cpus-per-task=2"),
        ("--mem-per-cpu 2G --mem 8G", "--mem=8G"),
        ("--mem 8G --mem-per-cpu=2G", "--mem-per-cpu=2G"),
    ],
)
@pytest.mark.parametrize("jobs", ["", "JOB=1"])
def test_options_in_the_styles_of_kaldi_qsub_and_sbatch(
    sh, sbatch, tmp_path, options, requests, jobs
):
    for runner in ("run_local.sh", "run_slurm.sh"):
        sh(f'"$utils/{runner}" {options} {jobs} log/{runner} echo ran \\> {runner}.out')
        assert (tmp_path / f"{runner}.out").read_text() == "ran\n"
        assert (tmp_path / "log" / runner).exists()
    assert sbatch.read_text().partition("--wait")[0].strip() == requests


def test_the_lowest_limit_on_jobs_holds(sh, sbatch):
    line = r"-tc 1 --max-jobs-run=3 JOB=1:{} a.JOB.log mkdir busy \&\& sleep 0.1 \&\& rmdir busy"
    sh(f'"$utils/run_local.sh" {line.format(3)}; "$utils/run_slurm.sh" {line.format(1)}')
    assert "--array=1-1%1" in sbatch.read_text()


def test_a_resource_that_slurm_lacks_is_refused(fails, sbatch):
    assert "no '-l hostname=b*'" in fails('"$utils/run_slurm.sh" -l hostname=b* log true', status=1)


@pytest.mark.parametrize("runner", ["run_local.sh", "run_slurm.sh"])
@pytest.mark.parametrize(
    "line",
    [f"{option} mine JOB=1:2 a.JOB.log true" for option in ("-v", "-H", "-k", "-s", "-W")]
    + [f"{option} a.log mine argument" for option in ("-v", "-notify", "--unheard-of")],
)
def test_no_other_word_is_taken_for_the_log(fails, sbatch, tmp_path, runner, line):
    (tmp_path / "mine").write_text("keep")
    assert line.split()[0] in fails(f'"$utils/{runner}" {line}', status=1)
    assert (tmp_path / "mine").read_text() == "keep"


@pytest.mark.parametrize("option", ["-q all.q", "-p -10"])
def test_an_option_of_qsub_never_reaches_sbatch_as_another(sh, fails, sbatch, option):
    assert "--partition" in fails(f'"$utils/run_slurm.sh" {option} a.log true', status=1)
    assert not sbatch.exists()
    sh(f'"$utils/run_local.sh" {option} a.log true')


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("run_local.sh JOB=1:$(nproc)", 1),
        ("run_local.sh JOB=1", len(os.sched_getaffinity(0))),
        ("run_local.sh -pe smp 5 JOB=1", 5),
        ("run_slurm.sh JOB=1", 3),
        ("run_slurm.sh --num-threads 2 JOB=1", 2),
    ],
)
def test_a_job_is_told_its_cpus(sh, sbatch, tmp_path, monkeypatch, line, expected):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    sh(rf'"$utils"/{line} a.JOB.log printenv OMP_NUM_THREADS \> cpus.JOB')
    assert int((tmp_path / "cpus.1").read_text()) == expected


def test_slurm(sh, librispeech_run, monkeypatch):
    path = os.environ["PATH"] + ":/usr/sbin"
    programs = ("slurmctld", "slurmd", "munged", "sbatch", "ss")
    require(all(shutil.which(name, path=path) for name in programs), "Slurm is not installed")
    require(os.geteuid() == 0, "starting Slurm needs root")
    monkeypatch.setenv("here", str(Path(__file__).parent))
    monkeypatch.setenv("run", str(librispeech_run.work))
    options = "-p private -V -tc 3 --mem-per-cpu=100M --mem 200M --no-requeue"
    check = f'"$here/check_slurm.sh" --cmd "$utils/run_slurm.sh {options}" "$run" "on Slurm"'
    report = sh(f'"$here/with_slurm.sh" {check}').stdout.decode()
    assert "in 3 jobs: 0 out of order" in report
    assert "a failed job failed its stage" in report
