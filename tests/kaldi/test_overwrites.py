"""No command writes over data that it reads, and no two of its outputs are one file."""

import os
from pathlib import Path

import numpy as np
import pytest
import soundfile

from kaldi_mplda import InputError, MixturePlda
from kaldi_mplda.kaldi import overwrites
from kaldi_mplda.kaldi.streams import open_output, read_bytes
from kaldi_mplda.kaldi.tables import read_floats
from tests.cli.conftest import corpus, corpus_original  # noqa: F401
from tests.corpus import SNR, TABLES, TRAIN

SCORE = f"ivector-mplda-score {SNR} mplda"
SCRIPTS = "scp:enroll/ivector.scp scp:test/ivector.scp"
DENSE = "ivector-mplda-score-dense --utt2snr=ark:test/utt2snr mplda ark:test/spk2utt"
NOISY = "wav-add-noise --snr=6 --num-threads=2"


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def audio():
    rng = np.random.default_rng(0)
    for name in ("a", "b b", "c", "n", "unused", "old"):
        bursts = 0.01 + np.arange(8000) // 2000 % 2
        soundfile.write(f"{name}.wav", 0.1 * bursts * rng.normal(size=8000), 8000)
    Path("wav.scp").write_text("a a.wav\nb cat 'b b.wav' |\nc c.wav\n")
    Path("noise.scp").write_text("n n.wav\n")


@pytest.mark.usefixtures("corpus")
@pytest.mark.parametrize(
    ("prepare", "command"),
    [
        ("", f"{SCORE} {TABLES} trials trials"),
        ("", f"{SCORE} {TABLES} trials mplda"),
        ("", f"{SCORE} {TABLES} trials ./test/../test/utt2snr"),
        ("", f"{SCORE} {SCRIPTS} trials test/ivector.ark"),
        ("ln -s trials link", f"{SCORE} {TABLES} trials link"),
        ("ln trials link", f"{SCORE} {TABLES} link trials"),
        ("", f"{SCORE} {TABLES} trials - >> trials"),
        ("", f"{SCORE} {TABLES} trials /dev/stdout 1<> trials"),
        ("", f"{SCORE} {TABLES} - trials < trials"),
        ("", f"{SCORE} {TABLES} 'cut -f1,2 trials |' trials"),
        ("", f"{SCORE} {TABLES} trials '| sort > trials'"),
        ("", f"ivector-mplda-train --shrink=none {TRAIN} train/spk2utt"),
        ("", f"ivector-mplda-calibrate {SNR} mplda {TABLES} trials mplda"),
        ("", f"{DENSE} scp,p:test/ivector.scp ark:test/ivector.ark"),
        ("", f"{DENSE} scp:test/ivector.scp ark,scp:out,test/ivector.scp"),
        ("", "ivector-mplda-eval --json=scores trials scores"),
        ("", "ivector-mplda-copy mplda - >> mplda"),
        ("echo --binary > options", "ivector-mplda-copy --config=options mplda options"),
    ],
)
def test_the_back_end_spares_its_inputs(sh, fails, prepare, command):
    sh(f"sed -i 's| .*/test/| test/|' test/ivector.scp; {prepare}")
    before = contents()
    assert "which this command also reads" in fails(command)
    assert contents() == before


@pytest.mark.usefixtures("audio")
@pytest.mark.parametrize(
    ("listed", "command"),
    [
        ("a a.wav", "compute-snr scp:out.scp scp:out.scp"),
        ("", "compute-snr scp,p:wav.scp ark,t:c.wav"),
        ("", "compute-snr scp:wav.scp 'ark,t:b b.wav'"),
        ("a old.wav\nb c.wav\nc new.wav", f"{NOISY} scp,p:wav.scp scp:noise.scp scp:out.scp"),
        ("a old.wav\nb new.wav\nc n.wav", f"{NOISY} scp:wav.scp scp:noise.scp scp:out.scp"),
        ("n n.wav\nu unused.wav", f"{NOISY} a.wav scp:out.scp unused.wav"),
        ("", f"{NOISY} a.wav n.wav a.wav"),
        ("", f"{NOISY} --report=n.wav a.wav n.wav new.wav"),
    ],
)
def test_audio_is_spared(fails, listed, command):
    Path("out.scp").write_text(listed)
    before = contents()
    assert "which this command also reads" in fails(command)
    assert contents() == before


@pytest.mark.usefixtures("corpus", "audio")
@pytest.mark.parametrize(
    ("prepare", "command"),
    [
        ("", f"{DENSE} ark:test/ivector.ark ark,scp:out,./out"),
        (": > out", "ivector-mplda-eval --json=out trials scores > out"),
        (": > a.svg; ln a.svg b", "ivector-mplda-eval --json=b --det-plot=a.svg trials scores"),
        ("", "ivector-mplda-eval --json=a.svg --det-plot=a.svg trials scores"),
        ("ln -s new.wav link", f"{NOISY} --report=link a.wav n.wav new.wav"),
        (r"printf 'a x\nb y\nc x\n' > out", f"{NOISY} scp:wav.scp n.wav scp:out"),
    ],
)
def test_two_outputs_that_are_one_file(sh, fails, prepare, command):
    sh(prepare)
    before = contents()
    assert "two outputs are one file" in fails(command)
    assert contents() == before


@pytest.mark.usefixtures("corpus")
def test_what_stays_allowed(sh):
    sh(f"""
        ivector-mplda-copy --binary=false mplda ./mplda
        ivector-mplda-adapt --missing-snr=prior 'cat mplda |' ark:test/ivector.ark mplda
        {DENSE} ark:test/ivector.ark ark,scp:/dev/null,/dev/null
        {SCORE} {SCRIPTS} trials scores
    """)
    model = MixturePlda.load("mplda")
    model.save("mplda")
    model.save("mplda")
    snr = read_floats("ark:test/utt2snr")
    with open_output("test/utt2snr") as stream:
        stream.write(b"a 1\n")
    assert read_floats("ark:test/utt2snr") == {"a": 1} != snr


def test_an_input_that_comes_after_its_output_was_opened():
    Path("file").write_text("kept")
    refusal = pytest.raises(InputError, match="also reads")
    with refusal, overwrites.protecting_inputs(), open_output("file"):
        read_bytes("file")
    assert Path("file").read_text() == "kept"


def test_listed_files_are_looked_at_once_and_only_if_an_output_exists(monkeypatch):
    looked, stat = [], os.stat
    monkeypatch.setattr(os, "stat", lambda file, **more: looked.append(file) or stat(file, **more))
    for expected in (0, 1):
        with overwrites.protecting_inputs(), open_output("out"):
            overwrites.reading(["a.ark"] * 1000)
        assert looked.count("a.ark") == expected
