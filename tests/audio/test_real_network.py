"""From real audio to error rates and to an RTTM, with a real speaker network."""

import re

import numpy as np
import pytest
import soundfile
from scipy.signal import resample_poly

from kaldi_mplda import Extractor, MixturePlda
from kaldi_mplda.scores.metrics import compute_metrics
from tests.audio.toy import slow_vector
from tests.conftest import ROOT


def code(language):
    page = (ROOT / "docs/audio.md").read_text("utf-8")
    return "".join(re.findall(rf"```{language}\n(.*?)```", page, re.S))


def cosines(first, second):
    return np.diagonal(MixturePlda.cosine().score_matrix(first, second))


def test_its_vectors_are_those_of_the_toolkits_features(campplus, shared):
    files = sorted(shared.glob("audio/LibriSpeech/eval-small/*/*/*.flac"))[::60]
    files.append(shared / "meetings/audio/sample.flac")
    signals = [resample_poly(x, 16000, rate) for x, rate in map(soundfile.read, files)]
    for name, convention in {"3d-speaker": ("povey", 1), "wespeaker": ("hamming", 32768)}.items():
        expected = [slow_vector(campplus, signal, *convention) for signal in signals]
        assert cosines(Extractor(campplus, name).embed(files).vectors, expected).min() > 0.9999


def test_the_page_from_audio_to_error_rates_and_an_rttm(campplus, shared, sh, tmp_path):
    new = sorted(shared.glob("audio/LibriSpeech/eval-small/*/*/*.flac"))
    links = {
        "extractor.onnx": campplus,
        "speakers": shared / "audio/LibriSpeech/train-small",
        "noises": shared / "audio/noise",
        "meeting.flac": shared / "meetings/audio/dev00.flac",
        "ann.flac": new[0],
        "call.flac": new[1],
    }
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)
    report = sh(code("sh")).stdout.decode()
    clean, noisy = map(float, re.findall(r"this model +([\d.]+)%", report))
    assert clean < 3
    assert clean < noisy < 8
    score, *turns = sh("python -", stdin=code("python").encode()).stdout.decode().splitlines()
    assert float(score) > 0
    assert len({turn.split()[7] for turn in turns if turn}) == 2

    tests = Extractor(campplus).embed(new[::3])
    speakers, pairs = np.array([f.parts[-3] for f in new[::3]]), np.triu_indices(len(tests), 1)
    scores = MixturePlda.load(tmp_path / "system/mplda").score_matrix(tests, tests)[pairs]
    assert compute_metrics(scores, np.equal(*speakers[np.array(pairs)])).eer_percent < 3


# Without the count, the two callers of `sample` are taken for one person.
@pytest.mark.parametrize(("name", "count"), [("dev00", ""), ("sample", "--min-speakers=2")])
def test_two_commands_diarize(campplus, shared, sh, tmp_path, monkeypatch, name, count):
    monkeypatch.syspath_prepend(ROOT / "egs/papers")
    from diarization import errors, read_rttm

    audio = shared / f"meetings/audio/{name}.flac"
    sh(f"""compute-embeddings --write-segments=times '{campplus}' '{audio}' ark:x
        ivector-mplda-cluster {count} --segments=times --rttm=rttm builtin:cosine ark:x ark:y""")
    reference, found = read_rttm(shared / "meetings/ami/ref.rttm"), read_rttm(tmp_path / "rttm")
    wrong, scored = errors(reference[name], found[name])
    assert wrong / scored < 0.14
