"""compute-embeddings and `Extractor`, with a toy network on simulated speech."""

import os
import sys
import tracemalloc

import kaldiio
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import resample_poly

from kaldi_mplda import DataWarning, Extractor, InputError, num_threads
from kaldi_mplda.audio.embedding import slide
from kaldi_mplda.audio.filter_bank import Convention, FilterBank
from kaldi_mplda.cli.compute_embeddings import PROGRAM
from kaldi_mplda.formats.audio_folder import find_audio
from kaldi_mplda.kaldi.tables import read_floats
from tests.audio.toy import slow_features, slow_vector, write_network, write_voice
from tests.conftest import ROOT

TABLES = "--write-utt2snr=ark,t:snr --write-utt2dur=ark,t:dur"
THREE_D = ("feature", "embedding")


def vectors(path):
    return dict(kaldiio.load_ark(str(path)))


@given(st.integers(400, 50000), st.sampled_from(["hamming", "povey"]), st.floats(-0.1, 0.1))
def test_the_filter_bank_is_the_librarys(toy, length, window, offset):
    samples = np.random.default_rng(length).normal(offset, 0.05, length).astype(np.float32)
    samples[length // 2 : length // 2 + 900] = 0  # Digital silence reaches the floor of the log.
    for scale, rate in ((1, 16000), (32768, 16000), (32768, 8000)):
        ours = FilterBank(Convention(window, scale, rate))(samples)
        assert_allclose(ours, slow_features(samples, window, scale, rate), atol=0.02)


def test_the_filter_bank_is_kaldis(toy, kaldi, sh, tmp_path):
    samples, _ = soundfile.read(write_voice(tmp_path / "a.wav", 0), dtype="float32")
    options = "--dither=0 --num-mel-bins=80 --window-type=hamming"
    sh(f"compute-fbank-feats {options} 'scp:echo a a.wav |' ark:feats")
    expected = vectors(tmp_path / "feats")["a"]
    ours = FilterBank(Convention("hamming", 32768))(samples)
    assert_allclose(ours, expected - expected.mean(axis=0), atol=0.01)


@pytest.mark.parametrize(
    ("network", "option", "convention"),
    [
        ({}, None, ("hamming", 32768)),
        ({"names": THREE_D}, None, ("povey", 1)),
        ({"names": ("x", "y"), "shape": (1, "T", 80)}, "3d-speaker", ("povey", 1)),
        ({"names": THREE_D, "framework": "wespeaker"}, None, ("hamming", 32768)),
        ({"framework": "3d-speaker", "normalize_samples": "0"}, None, ("povey", 32768)),
        ({"framework": "wespeaker", "sample_rate": "8000"}, None, ("hamming", 32768, 8000)),
    ],
)
@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_each_convention_at_any_rate(tmp_path, talk, network, option, convention, rate):
    path, samples = write_network(tmp_path / "net.onnx", **network), talk(3, rate) / 32768
    converted = resample_poly(samples, (*convention, 16000)[2], rate)
    ours = Extractor(path, option).embed((samples, rate)).vectors[0]
    assert_allclose(ours, slow_vector(path, converted, *convention), atol=2e-3)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ({"names": ("x", "y")}, "do not tell"),
        ({"framework": "nemo"}, "'nemo', are not supported"),
        ({"framework": "3d-speaker", "feature_normalize_type": "per_feature"}, "per_feature"),
        ({"shape": ("B", 200, 80)}, "200"),
        ({"shape": ("B", "T", 64)}, "64"),
    ],
)
def test_an_unknown_convention_is_never_guessed(tmp_path, fails, corpus, network, message):
    write_network(tmp_path / "net.onnx", **network)
    error = fails("compute-embeddings net.onnx scp:wav.scp ark:out")
    assert all(part in error for part in ("net.onnx", message, "--convention"))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("u0.wav scp:wav.scp ark:out", "u0.wav: this is no ONNX network"),
        ("gone.onnx scp:wav.scp ark:out", "gone.onnx: cannot read"),
        ("extractor.onnx wav.scp ark:out", "Write 'scp:wav.scp'"),
        ("extractor.onnx gone ark:out", "no folder or file gone"),
        ("extractor.onnx . ark:u0.wav", "will not write to u0.wav"),
        ("extractor.onnx scp:wav.scp ark:extractor.onnx", "will not write"),
        ("--window=2 extractor.onnx scp:wav.scp ark:out", "need --write-segments"),
        ("--write-segments=s --shift=2 extractor.onnx scp:wav.scp ark:out", "up to the window"),
    ],
)
def test_mistakes_get_one_error(toy, corpus, fails, arguments, message):
    assert message in fails(f"compute-embeddings {arguments}")


def test_a_log_shows_the_progress(toy, corpus, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("kaldi_mplda.kaldi.wave_tables._LOG_SECONDS", 0)
    monkeypatch.chdir(tmp_path)
    assert PROGRAM.run(["extractor.onnx", "scp:wav.scp", "ark:out"]) == 0
    assert "Done with 3 of 4 recordings" in capsys.readouterr().err


def test_without_the_extra_one_line_says_how_to_install_it(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert PROGRAM.run(["--print-args=false", "net.onnx", "audio", "ark:out"]) == 255
    (line,) = capsys.readouterr().err.splitlines()
    assert "pip install '.[extract]'" in line


@pytest.mark.parametrize("segments", ["", "--segments=segments"])
def test_snrs_and_durations_are_those_of_compute_snr(toy, corpus, sh, tmp_path, segments):
    (tmp_path / "segments").write_text("a u0 0 2\nb u0 1.5 3.5\nc u2 0.25 -1\nd u2 9 10\ne x 0 1\n")
    done = sh(f"compute-embeddings {segments} {TABLES} extractor.onnx scp:wav.scp ark:out")
    sh(f"compute-snr {segments} --write-utt2dur=ark,t:dur2 scp:wav.scp ark,t:snr2")
    sh("cmp dur dur2; cmp snr snr2")
    expected = {"a": 2, "b": 2, "c": 3.75} if segments else dict.fromkeys(corpus, 4)
    assert read_floats(f"ark:{tmp_path}/dur") == expected
    assert list(vectors(tmp_path / "out")) == list(expected)
    assert f"left out {2 if segments else 0}" in done.stderr


def test_every_source_gives_the_same_vectors(toy, corpus, sh, tmp_path):
    sh(PROGRAM.example)
    sh("""mkdir folder; cp u?.wav folder
        for i in 0 1 2 3; do echo "u$i echo >> runs; cat u$i.wav |"; done > pipes.scp
        for i in 0 1 2 3; do printf "u$i "; cat u$i.wav; done > wav.ark""")
    for source in ("folder", "scp:pipes.scp", "ark:wav.ark"):
        sh(f"compute-embeddings {TABLES} extractor.onnx {source} ark:- | cmp - xvector.ark")
    assert (tmp_path / "runs").read_text() == "\n" * 4  # Each recording is decoded once.
    with num_threads(1):
        embedded = Extractor(toy).embed([tmp_path / f"{key}.wav" for key in corpus])
    assert_array_equal(embedded.vectors, list(vectors(tmp_path / "xvector.ark").values()))
    assert_allclose(embedded.snr, list(read_floats(f"ark:{tmp_path}/snr").values()), rtol=1e-5)
    assert embedded.durations.tolist() == [4] * 4


def test_bad_and_silent_files_are_named_and_left_out(toy, corpus, sh, fails, tmp_path):
    soundfile.write(tmp_path / "silent.wav", np.zeros(8000), 8000)
    soundfile.write(tmp_path / "brief.wav", corpus["u0"][:800], 8000)
    soundfile.write(tmp_path / "nan.wav", np.full(8000, np.nan), 8000, "FLOAT")
    sh("echo text > text.wav; touch empty.wav")
    bad = ["silent", "brief", "nan", "text", "empty", "gone"]
    (tmp_path / "bad.scp").write_text("".join(f"{key} {key}.wav\n" for key in bad))
    done = sh(f"compute-embeddings {TABLES} extractor.onnx 'scp:cat bad.scp wav.scp |' ark:out")
    assert all(f"'{key}'" in done.stderr for key in bad)
    assert list(vectors(tmp_path / "out")) == list(read_floats(f"ark:{tmp_path}/snr")) == [*corpus]
    assert "6 left out" in fails("compute-embeddings extractor.onnx scp:bad.scp ark:none", 1)
    assert not (tmp_path / "none").exists()

    files = [tmp_path / "silent.wav", tmp_path / "u1.wav"]
    with pytest.raises(InputError, match=r"silent\.wav: .*no speech"):
        Extractor(toy).embed(files)
    with pytest.warns(DataWarning, match="silent.wav"):
        assert Extractor(toy).embed(files, skip_bad=True).keys.tolist() == [str(files[1])]


def test_a_folder_as_people_keep_it(toy, sh, tmp_path):
    names = {
        "Zoe\u0308 B/a b.WAV": "Zoë%20B/a%20b",
        "x/2020/deep/c.flac": "x/2020/deep/c.flac",
        "x/2020/deep/c.ogg": "x/2020/deep/c.ogg",
        "touch ran |": "touch%20ran%20|",
        "take:12": "take:12",
        "two\nlines.wav": "two%0Alines",
        os.fsdecode(b"caf\xe9.wav"): "caf%ED%B3%A9",
    }
    for name in names:
        write_voice(
            tmp_path / "in" / name, 0, format=name[-4:].strip(".") if "/" in name else "WAV"
        )
    sh("cd in; echo hi > notes.txt; echo hi > ._c.wav; ln -s .. x/loop; ln -s .. up; mkfifo p.wav")
    assert "left out 0" in sh("compute-embeddings extractor.onnx in ark:out").stderr
    assert (
        list(vectors(tmp_path / "out")) == sorted(names.values()) == [*find_audio(tmp_path / "in")]
    )
    assert Extractor(toy).embed(tmp_path / "in").keys.tolist() == sorted(names.values())
    assert not (tmp_path / "ran").exists()


def test_windows_cover_the_speech_and_equal_their_segments(toy, talk, sh, tmp_path):
    hiss = np.random.default_rng(0).normal(0, 0.003, 20 * 8000)
    burst = np.tile(talk(1, hiss=0) / 32768, 4)
    hiss[16000:48000] += burst
    hiss[96000:128000] += burst
    soundfile.write(tmp_path / "call.wav", np.column_stack([0 * hiss, hiss]), 8000)
    sh(f"compute-embeddings --channel=1 --write-segments=seg {TABLES} {toy} call.wav ark:a")
    rows = [line.split() for line in (tmp_path / "seg").read_text().splitlines()]
    times = np.array([row[2:4] for row in rows], float)
    assert {(row[1], row[4]) for row in rows} == {("call", "1")}
    assert np.median(np.diff(times)) == pytest.approx(np.diff(times).max()) == pytest.approx(1.5)
    covered = [
        ((times[:, 0] <= t) & (t < times[:, 1])).any() for t in (1, 2.2, 5.8, 9, 12.2, 15.8, 18)
    ]
    assert covered == [False, True, True, False, True, True, False]
    sh("compute-embeddings --segments=seg extractor.onnx call.wav ark:b; cmp a b")
    sh("compute-snr --segments=seg 'scp:echo call call.wav |' ark,t:- | cmp - snr")
    windows, same_times = Extractor(toy).embed_windows(tmp_path / "call.wav", channel=1)
    assert_allclose(same_times, times)
    assert_array_equal(windows.vectors, list(vectors(tmp_path / "a").values()))
    alone = Extractor(toy).embed((hiss[slice(*np.rint(8000 * times[1]).astype(int))], 8000))
    assert_allclose(windows.vectors[1], alone.vectors[0], atol=2e-3)  # A batch changes nothing.

    sh("echo turn call 2 4.5 1 > turns")
    options = "--segments=turns --write-segments=- --window=2 --shift=1"
    given = sh(f"compute-embeddings {options} extractor.onnx call.wav ark:c").stdout.decode()
    assert given == "turn-0000200-0000400 call 2.00 4.00 1\nturn-0000250-0000450 call 2.50 4.50 1\n"


@given(st.integers(0, 999), st.integers(21, 3000), st.integers(20, 300), st.integers(1, 20))
def test_sliding_covers_a_stretch_with_whole_windows(start, length, window, shift):
    times = np.rint(100 * np.array(slide(*np.array([start, start + length, window, shift]) / 100)))
    assert (times[0, 0], times[-1, 1]) == (start, start + length)
    assert set(times[:, 1] - times[:, 0]) == {min(window, length)}
    assert all(0 < step <= shift for step in np.diff(times[:, 0]))


def test_a_long_file_is_heard_in_chunks_that_count_by_their_speech(toy, talk, tmp_path):
    extractor, minute, peaks = Extractor(toy), talk(60, 16000), []
    expected = extractor.embed((minute, 16000)).vectors
    padded = extractor.embed((np.concatenate([minute, 0 * minute, minute]), 16000))
    assert_allclose(padded.vectors, expected, rtol=1e-5)
    for minutes in (5, 20):
        soundfile.write(tmp_path / "long.wav", np.tile(minute, minutes), 16000)
        tracemalloc.start()
        with num_threads(1):
            long = extractor.embed(tmp_path / "long.wav")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert_allclose(long.vectors, expected, rtol=1e-5)
    assert peaks[1] - peaks[0] < 10e6  # The further samples alone would take 58 MB.


def test_the_step_gives_the_same_in_any_number_of_jobs(toy, corpus, sh, tmp_path, monkeypatch):
    soundfile.write(tmp_path / "silent.wav", np.zeros(8000), 8000)
    sh(f"""mkdir data; (cat wav.scp; echo v silent.wav) > data/wav.scp; cp {toy} 'my net.onnx'
        '{ROOT}/utils/compute_embeddings.sh' --nj 5 'my net.onnx' data whole
        '{ROOT}/utils/compute_embeddings.sh' --nj 2 --window 1.5 'my net.onnx' data windows
        compute-embeddings {TABLES} extractor.onnx scp:wav.scp ark:out
        compute-embeddings --write-segments=seg extractor.onnx scp:wav.scp ark:/dev/null
        cmp snr whole/utt2snr; cmp dur whole/utt2dur; cmp seg windows/segments""")
    monkeypatch.chdir(tmp_path)
    split = kaldiio.load_scp("whole/xvector.scp")
    assert_array_equal([split[key] for key in corpus], list(vectors("out").values()))
