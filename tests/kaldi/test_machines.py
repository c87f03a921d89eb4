"""Systems without POSIX's names, and jobs that are granted few CPUs."""

import os
import sys
import threading
from pathlib import Path

import pytest

from kaldi_mplda import parallel
from kaldi_mplda.parallel import cached_property, num_threads, parallel_map, thread_count

GRANTS = ["SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "NSLOTS", "NCPUS", "PBS_NUM_PPN"]
GRANTS += ["LSB_DJOB_NUMPROC", "OMP_NUM_THREADS"]

WITHOUT_POSIX = """
import enum, importlib, os, pkgutil, signal, sys
import matplotlib.figure, numpy, scipy.special, soundfile
kept = {name: getattr(signal, name) for name in ("SIGINT", "SIGTERM")}
for name in dir(signal):
    if name.startswith(("SIG", "pthread")) and name not in (*kept, "SIG_IGN", "SIG_DFL"):
        delattr(signal, name)
signal.Signals = enum.IntEnum("Signals", kept)
for name in ("fork", "killpg", "register_at_fork", "sched_getaffinity"):
    vars(os).pop(name, None)
sys.modules["fcntl"] = sys.modules["resource"] = None
import kaldi_mplda
for module in pkgutil.walk_packages(kaldi_mplda.__path__, "kaldi_mplda."):
    importlib.import_module(module.name)
kaldi_mplda.cli.evaluate.main()
"""


def test_without_the_names_that_only_posix_has(sh):
    Path("trials").write_text("a x target\na y nontarget\n")
    Path("scores").write_text("a x 2\na y 1\n")
    done = sh(f"{sys.executable} - trials 'cat scores |'", stdin=WITHOUT_POSIX.encode())
    assert b"1 targets, 1 non-targets" in done.stdout


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(parallel, "_cgroup_quotas", list)
    for name in GRANTS:
        monkeypatch.delenv(name, raising=False)


@pytest.mark.usefixtures("eight_cores")
@pytest.mark.parametrize("name", GRANTS)
def test_a_grant_limits_the_threads(monkeypatch, name):
    for grant, threads in [("1", 1), ("3,2", 3), ("64", 8), ("0", 8), ("", 8), ("all", 8)]:
        monkeypatch.setenv(name, grant)
        assert thread_count() == threads
    with num_threads(12):
        assert thread_count() == 12


@pytest.mark.parametrize(
    ("groups", "files", "quota"),
    [
        ("0::/a/b", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "max 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("3:cpu:/hidden", {"cpu/cpu.cfs_quota_us": "300", "cpu/cpu.cfs_period_us": "100"}, 3),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, None),
    ],
)
def test_control_groups(tmp_path, groups, files, quota):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text + "\n")
    assert min(filter(None, parallel._cgroup_quotas(f"{tmp_path}/")), default=None) == quota


EVERY_READER = """
import multiprocessing, os, signal
from kaldi_mplda.kaldi.score_files import LabelledTrials
from kaldi_mplda.kaldi.vectors import read_vectors

def work(_=None):
    signal.alarm(60)
    scores = LabelledTrials("trials").read_scores("scores")
    return float(scores.sum()), float(read_vectors("ark:vectors").values.sum())
"""


@pytest.fixture
def long_files():
    rows = range(100_000)
    Path("trials").write_text("".join(f"{i % 2} enrol{i % 7} test{i}\n" for i in rows))
    Path("scores").write_text("".join(f"enrol{i % 7} test{i} 0.5\n" for i in rows))
    Path("vectors").write_text("".join(f"test{i}  [ 1 2 ]\n" for i in rows))


@pytest.mark.usefixtures("long_files")
def test_the_readers_work_in_a_forked_child(sh):
    program = """
work()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(work).get(30))
"""
    done = sh(f"{sys.executable} -", stdin=(EVERY_READER + program).encode())
    assert done.stdout == b"(50000.0, 300000.0)\n"


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
@pytest.mark.usefixtures("long_files")
def test_a_job_with_one_cpu_starts_no_threads_in_python(sh):
    program = """
import threading
threading.Thread.start = None
before = len(os.listdir("/proc/self/task"))
work()
print(len(os.listdir("/proc/self/task")) - before)
"""
    done = sh(f"NSLOTS=1 {sys.executable} -", stdin=(EVERY_READER + program).encode())
    assert done.stdout == b"0\n"


def test_threads_do_not_wait_for_the_cached_properties_of_other_objects():
    both_inside = threading.Barrier(2, timeout=30)

    class Fold:
        @cached_property
        def place(self):
            return both_inside.wait()

    folds = [Fold(), Fold()]
    with num_threads(2):
        places = parallel_map(lambda fold: fold.place, folds)
    assert sorted(places) == [0, 1]
    assert [fold.place for fold in folds] == places
