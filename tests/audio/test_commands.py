"""compute-snr and wav-add-noise, as a recipe runs them."""

import io
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import kaldiio
import numpy as np
import pytest
import soundfile

from kaldi_mplda.audio import NoiseMixer, measure_snr, to_int16
from kaldi_mplda.cli import compute_snr, wav_add_noise
from kaldi_mplda.kaldi.tables import read_floats

pytestmark = pytest.mark.usefixtures("corpus")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def table(done):
    return {key: float(snr) for key, snr in map(str.split, done.stdout.decode().splitlines())}


def readings(waves, rate=8000):
    return pytest.approx({key: measure_snr(x, rate).snr for key, x in waves.items()}, abs=1e-3)


def test_text_and_binary_tables_hold_what_python_measures(sh, corpus, tmp_path):
    done = sh("compute-snr --num-threads=3 scp:wav.scp ark,t:-")
    assert list(table(done)) == list(corpus)
    assert table(done) == readings(corpus)
    assert "Measured 4 utterances, left out 0" in done.stderr
    sh("compute-snr --num-threads=1 scp:wav.scp ark:snr.ark")
    assert read_floats(f"ark:{tmp_path}/snr.ark") == readings(corpus)


def test_a_list_as_people_save_it(sh, corpus, tmp_path):
    shutil.copy(tmp_path / "u1.wav", tmp_path / "my file é.wav")
    text = '\ufeff007\tu0.wav \r\n\r\nné   my file é.wav\r\n"a,b" cat u2.wav |'
    expected = {"007": corpus["u0"], "né": corpus["u1"], '"a,b"': corpus["u2"]}
    assert table(sh("compute-snr scp:- ark,t:-", stdin=text.encode())) == readings(expected)


def test_kaldis_archives_segments_and_vad(kaldi, sh, corpus, tmp_path):
    (tmp_path / "segments").write_text("b u1 0.5 3.77\na u0 0 -1\nc u1 1.0001 4.3\n")
    sh("extract-segments scp:wav.scp segments ark,scp:cut.ark,cut.scp")
    ours = table(sh("compute-snr --segments=segments scp:wav.scp ark,t:-"))
    assert list(ours) == ["b", "a", "c"]
    for source in ("scp:cut.scp", "ark:cut.ark", "'ark:cat cut.ark |'"):
        assert table(sh(f"compute-snr {source} ark,t:-")) == pytest.approx(ours, abs=1e-3)
    for snip in ("true", "false"):
        mfcc = f"compute-mfcc-feats --sample-frequency=8000 --snip-edges={snip} scp:cut.scp ark:-"
        sh(f"{mfcc} | compute-vad --vad-energy-threshold=7.5 ark:- ark:vad.ark")
        done = sh("compute-snr --vad=ark:vad.ark --segments=segments scp:wav.scp ark,t:-")
        vad, cut = (dict(kaldiio.load_ark(str(tmp_path / f"{n}.ark"))) for n in ("vad", "cut"))
        expected = {key: measure_snr(cut[key][1], 8000, vad[key]).snr for key in ours}
        assert table(done) == pytest.approx(expected, abs=1e-3)
        assert table(done) != ours


def test_channels_are_chosen_and_never_averaged(sh, fails, corpus, tmp_path):
    soundfile.write(tmp_path / "two.wav", np.stack([corpus["u0"], corpus["u3"]], axis=1), 8000)
    (tmp_path / "two.scp").write_text("call two.wav\n")
    done = sh("compute-snr scp:two.scp ark,t:-")
    assert table(done) == readings({"call": corpus["u0"]})
    assert "2 channels" in done.stderr
    done = sh("compute-snr --channel=1 scp:two.scp ark,t:-")
    assert table(done) == readings({"call": corpus["u3"]})
    segments = "compute-snr --segments=<(echo -e '{}') scp:two.scp ark,t:-".format
    done = sh(segments(r"A call 0 -1 0\nB call 0 -1 1"))
    assert table(done) == readings({"A": corpus["u0"], "B": corpus["u3"]})
    assert "needs a channel" in fails(segments("A call 0 -1"))


def test_a_recording_is_decoded_once_and_only_if_needed(sh, tmp_path):
    (tmp_path / "pipes.scp").write_text("r echo >> runs; cat u0.wav |\nunused false |\n")
    (tmp_path / "segments").write_text("a r 0 2\nb r 2 4\nlate r 3 9\nlost x 0 2\ntiny r 1 1\n")
    done = sh("compute-snr --segments=segments scp:pipes.scp ark,t:-")
    assert list(table(done)) == ["a", "b"]
    assert (tmp_path / "runs").read_text() == "\n"
    assert all(f"no SNR for '{key}'" in done.stderr for key in ("late", "lost", "tiny"))


def test_what_cannot_be_measured_is_named_counted_and_left_out(sh, fails, tmp_path):
    for name, length in (("mute", 8000), ("empty", 0)):
        soundfile.write(tmp_path / f"{name}.wav", np.zeros(length), 8000)
    (tmp_path / "bad.scp").write_text("mute mute.wav\nempty empty.wav\ngone gone.wav\n")
    done = sh("cat bad.scp wav.scp | compute-snr scp,p:- ark,t:-")
    assert len(table(done)) == 4
    assert all(f"no SNR for '{key}'" in done.stderr for key in ("mute", "empty", "gone"))
    assert "left out 3; use --missing-snr=prior" in done.stderr
    assert "no utterance was measured" in fails("compute-snr scp,p:bad.scp ark,t:out", status=1)
    assert not (tmp_path / "out").exists()


@on_linux
def test_three_hours_through_a_pipe_take_little_memory(sh, corpus, tmp_path):
    wave = (tmp_path / "u0.wav").read_bytes()
    (tmp_path / "head").write_bytes(wave[:40] + b"\xff" * 4)
    (tmp_path / "body").write_bytes(wave[44:] * 150)
    (tmp_path / "long.scp").write_text(f"long cat head{' body' * 18} |\n")
    # A small parent, because a child's peak counts the memory that it was forked with.
    peak = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print('peak', resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
    )
    found = table(sh(f'python -c "{peak}" compute-snr scp:long.scp ark,t:-'))
    assert found["long"] == pytest.approx(measure_snr(corpus["u0"], 8000).snr, abs=0.3)
    assert found["peak"] < 250


def test_noisy_copies_are_pythons_however_the_job_is_split(sh, corpus, tmp_path):
    add = "wav-add-noise --snr=6,15 --seed=3"
    sh(f"{add} --num-threads=3 --report=report scp:wav.scp scp:noise.scp ark,scp:all.ark,all.scp")
    sh(f"for part in head tail; do $part -2 wav.scp | {add} scp:- scp:noise.scp ark:-; done >split")
    assert (tmp_path / "split").read_bytes() == (tmp_path / "all.ark").read_bytes()
    piped = sh(f"{add} --key=u2 - scp:noise.scp - < u2.wav").stdout

    noises = {name[:2]: soundfile.read(tmp_path / name) for name in ("n0.wav", "n1.flac")}
    copies = NoiseMixer(noises, [6, 15], seed=3).mix_all(corpus, 8000)
    written = dict(kaldiio.load_ark(str(tmp_path / "all.ark")))
    lines = (tmp_path / "report").read_text().splitlines()
    for (key, copy), line in zip(copies.items(), lines, strict=True):
        np.testing.assert_array_equal(written[key][1], to_int16(copy.samples))
        assert line.split()[:4] == [key, copy.noise, str(copy.offset), f"{copy.snr:g}"]
    samples = soundfile.read(io.BytesIO(piped), dtype="int16")[0]
    np.testing.assert_array_equal(samples, written["u2"][1])


def test_single_files_without_a_key_get_different_noise(sh):
    command = "wav-add-noise --snr=0:20 --report=- u{}.wav n0.wav out.wav".format
    first, again, second = (sh(command(index)).stdout.split() for index in (0, 0, 1))
    assert first == again
    assert first[2] != second[2] and first[3] != second[3]


def test_noise_comes_from_an_archive_or_the_readable_part_of_a_list(sh):
    add = "wav-add-noise --snr=6 --noise-offset=5 scp:wav.scp {} ark:-".format
    expected = sh(add("n0.wav")).stdout
    assert sh(add("ark:<(printf 'n '; cat n0.wav)")).stdout == expected
    assert sh(add("scp,p:<(echo gone gone.wav; echo n n0.wav)")).stdout == expected


def test_empty_and_silent_noises_are_passed_over(sh, fails, tmp_path):
    soundfile.write(tmp_path / "empty.wav", np.zeros(0), 8000)
    soundfile.write(tmp_path / "idle.wav", np.zeros(80000), 8000, "ALAW")
    soundfile.write(tmp_path / "nan.wav", np.full(800, np.nan), 8000, "FLOAT")
    (tmp_path / "bad.scp").write_text("a empty.wav\nb idle.wav\n")
    add = "wav-add-noise --snr=6 --noise-offset=5 scp:wav.scp {} ark:-".format
    expected = sh(add("n0.wav")).stdout
    assert sh(add("scp:<(cat bad.scp; echo n n0.wav)")).stdout == expected
    assert sh(add("scp,p:<(cat bad.scp; echo c nan.wav; echo n n0.wav)")).stdout == expected
    assert "every noise is empty or silent" in fails(add("scp:bad.scp"))


def test_kaldi_reads_our_audio(kaldi, sh, tmp_path):
    sh("wav-add-noise --snr=6 scp:wav.scp scp:noise.scp ark,scp:all.ark,all.scp")
    pipes = 'awk \'{print $1, "wav-add-noise --snr=6 --key=" $1, $2, "scp:noise.scp - |"}\' wav.scp'
    for source in ("scp:all.scp", f"scp:<({pipes})"):
        assert sh(f"wav-copy {source} ark:-").stdout == (tmp_path / "all.ark").read_bytes()


ADD = "wav-add-noise --snr=6 "


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("compute-snr wav.scp ark,t:out", "scp:wav.scp"),
        ("compute-snr ark:wav.scp ark,t:out", "key 'u0'.*read with 'scp:'"),
        ("compute-snr scp:u0.wav ark,t:out", "an audio file, not a list"),
        ("compute-snr scp:<(printf 'u '; cat u0.wav) ark,t:out", "read it with 'ark:'"),
        ("compute-snr ark:<(echo 'u [ 1 2 ]') ark,t:out", "key 'u': expected WAV"),
        ("compute-snr scp:<(cat wav.scp wav.scp) ark,t:out", "line 5: duplicate key 'u0'"),
        ("compute-snr ark:<(for i in 1 2; do printf 'u '; cat u0.wav; done) ark:out", "duplicate"),
        ("compute-snr scp:<(cat wav.scp; echo x gone.wav) ark,t:out", "key 'x'.*No such file"),
        ("compute-snr scp:<(echo 'x cat u0.wav; exit 3 |') ark,t:out", "key 'x'.*status 3"),
        ("compute-snr scp:<(echo 'x exit 4 |') ark,t:out", "key 'x'.*status 4"),
        ("compute-snr 'ark:printf \"u \"; cat u0.wav; exit 5 |' ark,t:out", "status 5"),
        ("compute-snr --channel=1 scp:wav.scp ark,t:out", "key 'u0'.*no channel 1"),
        ("compute-snr --vad=ark:<(echo 'u1 [ 1 0 ]') scp:wav.scp ark:out", "'u1'.*2 frames"),
        ("compute-snr scp:wav.scp ark,t:/dev/full", "No space left"),
        ("wav-add-noise scp:wav.scp scp:noise.scp ark:out", "--snr"),
        ("wav-add-noise --snr=15:10:5 scp:wav.scp scp:noise.scp ark:out", "a list"),
        ("wav-add-noise --snr=6dB scp:wav.scp scp:noise.scp ark:out", "not a number"),
        (ADD + "wav.scp scp:noise.scp ark:out", "both be tables"),
        (ADD + "scp:wav.scp noise.scp ark:out", "noise.scp.*needs 'scp:'"),
        (ADD + "scp:wav.scp scp:/dev/null ark:out", "holds no noise"),
        (ADD + "scp:wav.scp scp:<(echo n gone.wav) ark:out", "key 'n'.*No such file"),
        (ADD + "--key=u scp:wav.scp n0.wav ark:out", "--key is for a single file"),
        (ADD + "--report=/dev/full scp:wav.scp n0.wav ark:out", "/dev/full: No space left"),
        (ADD + "--report=out scp:wav.scp n0.wav 'ark:| exit 0'", "exit 0: Broken pipe"),
    ],
)
def test_bad_input_names_its_cause_and_keeps_the_earlier_output(fails, tmp_path, command, cause):
    (tmp_path / "out").write_text("earlier")
    assert re.search(cause, fails(command))
    assert (tmp_path / "out").read_text() == "earlier"
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize(
    "command",
    [
        "compute-snr scp:wav.scp scp:wav.scp",
        "compute-snr scp:wav.scp ark,t:wav.scp",
        "compute-snr scp:wav.scp ark,t:soft",
        "compute-snr scp:wav.scp ark,t:hard",
        "compute-snr scp:offset.scp ark:u.ark",
        "compute-snr ark:u.ark ark:u.ark",
        "compute-snr scp:<(echo 'u cat u0.wav |') ark:u0.wav",
        "compute-snr --segments=segments scp:wav.scp ark:segments",
        "compute-snr --segments=segments scp:wav.scp ark:u3.wav",
        "compute-snr --vad=ark:vad scp:wav.scp ark:vad",
        "compute-snr --vad=scp:<(echo u0 vad:3) scp:wav.scp ark:vad",
        ADD + "scp:wav.scp n0.wav scp:wav.scp",
        ADD + "scp:wav.scp n0.wav ark,scp:new.ark,wav.scp",
        ADD + "scp:offset.scp n0.wav ark:u.ark",
        ADD + "ark:u.ark n0.wav ark:u.ark",
        ADD + "ark:u.ark n0.wav scp:<(echo u u.ark)",
        ADD + "scp:wav.scp scp:noise.scp ark:n1.flac",
        ADD + "scp:wav.scp scp:offset.scp ark:u.ark",
        ADD + "scp:wav.scp ark:u.ark ark:u.ark",
        ADD + "u0.wav n0.wav soft",
        ADD + "u0.wav n0.wav n0.wav",
        ADD + "- n0.wav hard < u0.wav",
        ADD + "--report=noise.scp scp:wav.scp scp:noise.scp ark:new.ark",
        ADD + "--report=u3.wav scp:wav.scp n0.wav ark:new.ark",
        ADD + "--report=hard u0.wav n0.wav new.wav",
    ],
)
def test_nothing_that_is_read_is_written_over(fails, tmp_path, command):
    (tmp_path / "soft").symlink_to("u0.wav")
    os.link(tmp_path / "u0.wav", tmp_path / "hard")
    (tmp_path / "u.ark").write_bytes(b"u " + (tmp_path / "u0.wav").read_bytes())
    (tmp_path / "offset.scp").write_text("u u.ark:2\n")
    (tmp_path / "segments").write_text("a u0 0 2\n")
    (tmp_path / "vad").write_text(f"u0 [ {'1 ' * 398}]\n")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "will not write" in fails(command)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def working_in(folder):
    """The living processes whose current directory is this test's folder."""
    links = {pid: f"/proc/{pid}/cwd" for pid in os.listdir("/proc") if pid.isdigit()}
    found = []
    for pid, link in links.items():
        try:
            found += [pid] * (os.readlink(link) == str(folder))
        except OSError:
            continue
    return found


@on_linux
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, None], ids=["int", "term", "bad"])
@pytest.mark.parametrize("stall", ["", "cat u0.wav; exec >&-;"], ids=["reading", "waiting"])
def test_no_child_outlives_a_signal_or_a_failure(tmp_path, threads, stop, stall):
    slow = f"{stall} touch started; sleep 60 | cat |"
    first = slow if stop else "sleep 0.3; false |"
    (tmp_path / "slow.scp").write_text(f"a {first}\nb {slow}\nc {slow}\n")
    command = ["compute-snr", f"--num-threads={threads}", "scp:slow.scp", "ark:out"]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while stop and process.poll() is None and not (tmp_path / "started").exists():
            time.sleep(0.01)
        if stop:
            process.send_signal(stop)
        log = process.communicate(timeout=30)[1].decode()  # ends when no child holds stderr
    assert process.returncode == 255
    assert log.count("ERROR") == 1 and "Traceback" not in log
    assert ("interrupted" if stop else "status 1") in log
    assert not working_in(tmp_path)
    assert not list(tmp_path.glob("*out*"))


def test_the_examples_in_the_help_and_the_manual_run(sh, tmp_path):
    sh("mkdir -p data/train; cp wav.scp data/train; cp u0.wav utt1.wav; cp n0.wav noise.wav")
    manual = (Path(__file__).parents[2] / "docs/snr.md").read_text()
    (tmp_path / "example.py").write_text(re.search(r"```python\n(.*?)```", manual, re.S)[1])
    shown = re.findall(r"```sh\n(.*?)```", manual, re.S)
    assert shown
    for command in (compute_snr.PROGRAM.example, wav_add_noise.PROGRAM.example, *shown):
        assert "left out 0" in sh(command).stderr
    assert float(sh("python example.py").stdout.split()[0]) > 20
