"""The pool of forked workers."""

import multiprocessing
import os
import signal
import subprocess
import sys
import warnings
from concurrent.futures import BrokenExecutor

import pytest

from kaldi_mplda.parallel import num_threads
from kaldi_mplda.processes import forked_imap

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks only on Linux")


def run(function, count=500):
    with num_threads(2):
        return list(forked_imap(function, range(count)))


def test_results_and_warnings_come_in_order():
    def job(number):
        if number % 100 == 0:
            warnings.warn(str(number), stacklevel=1)
        return number, os.getpid()

    with pytest.warns(UserWarning) as caught:
        numbers, workers = zip(*run(job), strict=True)
    assert numbers == tuple(range(500)) and os.getpid() not in workers
    said = [str(each.message) for each in caught if each.category is UserWarning]
    assert said == ["0", "100", "200", "300", "400"]


def test_a_killed_worker_is_an_error():
    with pytest.raises(BrokenExecutor):
        run(lambda number: number == 300 and os.kill(os.getpid(), signal.SIGKILL))
    assert not multiprocessing.active_children()


def test_workers_may_be_stopped_while_they_send():
    for _ in range(5):
        with num_threads(2):
            results = forked_imap(lambda _: bytes(10_000_000), range(99))
            assert len(next(results)) == 10_000_000
            results.close()
        assert not multiprocessing.active_children()


def test_a_worker_of_another_pool_does_the_work_itself():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(eval, ("list(imap(abs, [-1, 2]))", {"imap": forked_imap})) == [1, 2]


def test_workers_end_with_a_parent_that_is_killed():
    script = (
        "import os, time, kaldi_mplda.parallel as a, kaldi_mplda.processes as b\n"
        "with a.num_threads(2):\n"
        "    for _ in b.forked_imap(time.sleep, [0, 60, 60]): os.kill(os.getpid(), 9)"
    )
    # This returns only when no worker holds the pipes.
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=30)
    assert (done.returncode, done.stderr) == (-9, b"")


def test_measuring_leaves_the_allocator_of_the_caller_alone():
    script = (
        "import numpy, kaldi_mplda.audio as audio, sys\n"
        "sys.addaudithook(lambda name, args: name == 'ctypes.dlsym' and print(args[1]))\n"
        "audio.measure_snr(0.1 * numpy.sin(numpy.arange(8000)), 8000)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert b"mallopt" not in done.stdout
