"""utils/prepare_adaptation.sh: from unlabelled audio to a data folder for any extractor."""

import re

import numpy as np
import pytest
import soundfile

PREPARE = '"$utils/prepare_adaptation.sh" --nj 1 {} data/new_domain noise.scp new exp'


@pytest.fixture
def call(tmp_path, shared, utils):
    """A 16 kHz recording with a speaker on each channel and then silence; and its wav.scp."""
    clips = sorted(shared.glob("audio/*/*/19/*/*.flac"))[:2]
    sides = [soundfile.read(clip, dtype="int16")[0][:32000].repeat(2) for clip in clips]
    samples = np.pad(np.column_stack(sides), ((0, 16000), (0, 0)))
    soundfile.write(tmp_path / "my call.flac", samples, 16000)
    (tmp_path / "data/new_domain").mkdir(parents=True)
    (tmp_path / "data/new_domain/wav.scp").write_text("call my call.flac\r\n")
    (tmp_path / "noise.scp").write_text(f"rain {shared}/audio/noise/rain.flac\n")
    return samples


def tables(folder):
    rows = {path.name: path.read_text().splitlines() for path in folder.iterdir()}
    assert all(lines == sorted(lines) for lines in rows.values())
    return {name: dict(line.split(None, 1) for line in lines) for name, lines in rows.items()}


def test_the_documented_command_on_segments_with_no_speakers(sh, call, utils, tmp_path):
    segments = "x/../b call 0.5 4 1\r\na call 0 3 0\r\nquiet call 4.1 -1 0\r\n"
    (tmp_path / "data/new_domain/segments").write_text(segments)
    page = (utils.parent / "docs/recipes.md").read_text()
    sh('"$utils"/' + re.search(r"^utils/(prepare_adaptation.sh .*)", page, re.MULTILINE)[1])

    made = tables(tmp_path / "data/adaptation")
    originals = {"a": call[:48000, 0], "x/../b": call[8000:64000, 1]}
    keys = {key + suffix: key for key in originals for suffix in ("", "-snr6", "-snr15")}
    assert made["utt2uniq"] == keys
    assert made["utt2spk"] == made["spk2utt"] == {key: key for key in keys}
    assert made["wav.scp"].keys() == made["utt2snr"].keys() == made["utt2dur"].keys() == keys.keys()
    for key, original in keys.items():
        samples, rate = soundfile.read(made["wav.scp"][key], dtype="int16")
        assert rate == 16000 and samples.shape == originals[original].shape
        assert np.array_equal(samples, originals[original]) == (key == original)
        assert float(made["utt2dur"][key]) == len(samples) / rate
    for key in originals:
        low, middle, high = (float(made["utt2snr"][key + end]) for end in ("-snr6", "-snr15", ""))
        assert 3 < low < 9 < middle < 18 < high


def test_whole_recordings_keep_their_speakers(sh, call, tmp_path):
    (tmp_path / "data/new_domain/utt2spk").write_text("call jo\n")
    sh(PREPARE.format("--channel 1 --sample-rate 8000 --snrs -2.5"))
    made = tables(tmp_path / "new")
    assert made["spk2utt"] == {"jo": "call call-snr-2.5"}
    assert soundfile.info(made["wav.scp"]["call-snr-2.5"]).frames == 40000
    assert list(map(float, made["utt2dur"].values())) == [5, 5]


@pytest.mark.parametrize(
    ("segments", "message"),
    [
        ("a call 0 3", "2 channels; choose one with --channel"),
        ("a call 0 9 0", "ends at 5.00 s, before its segment 'a'"),
        ("a other 0 3 0", "lacks recordings that segments name"),
        ("a call 0 1 0\na-snr6 call 1 2 0", "would have the key a-snr6"),
    ],
)
def test_bad_segments_leave_no_folder(sh, call, tmp_path, segments, message):
    (tmp_path / "data/new_domain/segments").write_text(segments)
    assert message in sh(PREPARE.format(""), status=1).stderr
    assert not (tmp_path / "new").exists()
