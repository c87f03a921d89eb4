"""A full disk, a closed pipe or a signal: a non-zero exit, no child left, nothing lost."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.corpus import SNR, TABLES, TRAIN

pytestmark = pytest.mark.usefixtures("corpus")

# Every command that writes, with {} for its output.
WRITERS = {
    "train": f"ivector-mplda-train --shrink=none {TRAIN} '{{}}'",
    "score": f"ivector-mplda-score {SNR} mplda {TABLES} trials '{{}}'",
    "calibrate": f"ivector-mplda-calibrate {SNR} mplda {TABLES} trials '{{}}'",
    "copy": "ivector-mplda-copy mplda '{}'",
    "adapt": "ivector-mplda-adapt --utt2snr=ark:test/utt2snr mplda ark:test/ivector.ark '{}'",
    "dense": "ivector-mplda-score-dense --utt2snr=ark:test/utt2snr mplda ark:test/spk2utt "
    "ark:test/ivector.ark 'ark:{}'",
    "cluster": "ivector-mplda-cluster builtin:cosine ark:test/ivector.ark 'ark:{}'",
    "identify": f"ivector-mplda-identify builtin:cosine {TABLES} '{{}}'",
    "train-fusion": "ivector-mplda-train-fusion trials scores '{}'",
    "fuse": "ivector-mplda-fuse fusion scores '{}'",
}
each_writer = pytest.mark.parametrize("command", WRITERS.values(), ids=WRITERS)


def assert_untouched():
    assert Path("out").read_text() == "earlier"
    assert not list(Path().glob(".*tmp"))


@each_writer
def test_outputs_that_cannot_be_written(fails, command):
    Path("out").write_text("earlier")
    assert "cannot write out" in fails(f"ulimit -f 0; {command.format('out')}")
    assert_untouched()
    assert "cannot write nowhere/out" in fails(command.format("nowhere/out"))
    assert "status 3" in fails(command.format("| cat > /dev/null; exit 3"))
    if os.path.exists("/dev/full"):
        assert "No space" in fails(command.format("/dev/full"))


@each_writer
def test_a_closed_pipe(command):
    read_end, write_end = os.pipe()
    os.close(read_end)
    done = subprocess.run(command.format("-"), shell=True, stdout=write_end, stderr=subprocess.PIPE)
    os.close(write_end)
    assert done.returncode == 255
    assert done.stderr.count(b"ERROR") == 1
    assert b"cannot write standard output" in done.stderr
    assert b"Traceback" not in done.stderr


@each_writer
def test_fifos_links_and_dev_stdout(sh, command):
    sh(f"""
        {command.format("plain")}
        mkfifo fifo; cat fifo > through_fifo & {command.format("fifo")}; wait
        {command.format("/dev/stdout")} > through_stdout
        {command.format("| cat > through_pipe")}
        : > through_link; chmod 600 through_link; ln -s through_link link; {command.format("link")}
    """)
    assert {path.read_bytes() for path in Path().glob("through_*")} == {Path("plain").read_bytes()}
    assert Path("link").is_symlink()
    assert Path("through_link").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@each_writer
def test_signals(command, number):
    Path("out").write_text("earlier")
    stalled = "sleep 60 & echo $! > tmp; mv tmp pid; wait |"
    line = command.format("out")
    for old, new in (
        ("ark:test/ivector.ark", "ark:"),
        ("ark:train/ivector.ark", "ark:"),
        (" mplda", ""),
        (" scores", ""),
    ):
        if old in line:
            line = line.replace(old, f" '{new}{stalled}'", 1)
            break
    process = subprocess.Popen(
        f"exec {line}",
        shell=True,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not os.path.exists("pid"):
        assert process.poll() is None
        time.sleep(0.02)
    process.send_signal(number)
    log = process.communicate(timeout=30)[1]  # returns only once the child, too, has let go
    assert process.returncode == 255
    assert b"interrupted" in log
    assert b"Traceback" not in log
    assert_untouched()
