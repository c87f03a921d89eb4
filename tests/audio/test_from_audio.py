"""ivector-mplda-from-audio, and the record of the extractor, with a toy network."""

import pickle
import re
import sqlite3
import stat
from contextlib import closing

import numpy as np
import pytest
import soundfile

from kaldi_mplda import Extractor, InputError, MixturePlda, Utterances
from kaldi_mplda.audio.clips import Clip
from kaldi_mplda.cli.from_audio import PROGRAM
from kaldi_mplda.extraction import from_audio as pipeline
from kaldi_mplda.extraction.assessment import assess
from kaldi_mplda.extraction.copies import Copier
from kaldi_mplda.formats.audio_folder import find_audio, speaker_folders
from kaldi_mplda.simulation import Simulator
from tests.audio.toy import write_network, write_speakers, write_voice

pytestmark = pytest.mark.filterwarnings("ignore::kaldi_mplda.DataWarning")
RUN = "ivector-mplda-from-audio"


def table(path):
    return dict(line.split(None, 1) for line in path.read_text().splitlines())


def listing(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_from_speakers_to_private_tables_that_the_commands_read(toy, sh, tmp_path):
    write_speakers(tmp_path / "speakers", name="Zoë {}/take {}/a.flac")
    write_voice(tmp_path / "speakers/stray.wav", 50)
    write_voice(tmp_path / "noises/hum.ogg", 99, rate=8000)
    sh("echo hi | tee noises/bad.wav 'speakers/Zoë 1/notes.txt' > 'speakers/Zoë 1/memo.m4a'")
    before, out = listing(tmp_path / "speakers"), tmp_path / "system"
    done = sh(f"umask 0; {PROGRAM.example}")
    assert all(name in done.stderr for name in ("memo.m4a", "'stray'", "12 speakers"))
    assert done.stdout == (out / "results.txt").read_bytes()
    assert len(re.findall(rb"AS-norm +[\d.]+% \([\d.]+ to [\d.]+\)", done.stdout)) == 2
    assert listing(tmp_path / "speakers") == before
    assert {stat.S_IMODE(path.stat().st_mode) & 0o77 for path in (out, *out.iterdir())} == {0}
    keys, original = list(table(out / "xvector.scp")), "Zoë%203/take%201/a"
    assert len(keys) == 3 * 48
    assert all(list(table(out / f"utt2{name}")) == keys for name in ("snr", "dur", "spk", "uniq"))
    assert table(out / "utt2uniq")[f"{original}-noisy"] == original
    assert table(out / "utt2spk")[f"{original}-short"] == "Zoë%203"
    sh("""cd system; ivector-mplda-train --utt2snr=ark:utt2snr --utt2dur=ark:utt2dur \
        --utt2uniq=ark:utt2uniq ark:spk2utt scp:xvector.scp ../again
        compute-snr scp:wav.scp ark:/dev/null""")
    extractor = Extractor(toy)
    probes = extractor.embed([write_voice(tmp_path / f"{s}.wav", s, 9) for s in range(4)])
    one, other = (MixturePlda.load(path) for path in (out / "mplda", tmp_path / "again"))
    assert one.backend.extractor == other.backend.extractor == extractor.identity
    expected = one.score_matrix(probes, probes)
    np.testing.assert_allclose(other.score_matrix(probes, probes), expected, rtol=0.01, atol=0.01)


def test_it_resumes_and_follows_changes(toy, tmp_path, monkeypatch):
    files, extractor, made = write_speakers(tmp_path / "in", range(4)), Extractor(toy), []
    real, whole = Copier.copies, tmp_path / "whole"
    _, report = pipeline.from_audio(extractor, tmp_path / "in", whole)
    assert "no error rates" in report

    def copies(self, key, clip):
        if key == "s3/0" and not (tmp_path / "stopped").exists():
            (tmp_path / "stopped").touch()
            raise RuntimeError("stopped")
        made.append(key)
        return real(self, key, clip)

    def again(network=extractor):
        made.clear()
        pipeline.from_audio(network, tmp_path / "in", tmp_path / "out")
        return set(made)

    monkeypatch.setattr(Copier, "copies", copies)
    with pytest.raises(RuntimeError):
        again()
    assert again() == {f"s3/{take}" for take in range(4)}
    for name in ("xvector.ark", "mplda"):
        assert (tmp_path / "out" / name).read_bytes() == (whole / name).read_bytes()
    write_voice(files[0], 0, 7)
    files[1].unlink()
    assert again() == {"s0/0"}
    assert "s0/1" not in table(tmp_path / "out/utt2spk")
    with closing(sqlite3.connect(tmp_path / "out/progress.db")) as stored:
        assert stored.execute("SELECT count(*) FROM embeddings").fetchone() == (3 * 15,)
    assert len(again(Extractor(write_network(tmp_path / "other.onnx", seed=1)))) == 15


@pytest.mark.parametrize("takes", [1, 4])
def test_a_flat_folder_trains_or_adapts_with_no_labels(toy, sh, tmp_path, takes):
    write_speakers(tmp_path / "flat", range(24 // takes + 6), takes, "{}-{}.wav")
    done = sh(f"{RUN} extractor.onnx flat trained")
    assert b"no error rates" in done.stdout
    assert "utt2uniq" not in done.stderr
    found = table(tmp_path / "trained/utt2spk")
    assert found["0-0"] == found["0-0-noisy"]
    sh(f"{RUN} --model=trained/mplda extractor.onnx flat adapted")
    assert MixturePlda.load(tmp_path / "adapted/mplda").backend.extractor
    assert not (tmp_path / "adapted/utt2spk").exists()


def test_it_writes_over_nothing_of_the_users(toy, sh, fails, tmp_path):
    write_speakers(tmp_path / "in", range(3), 3)
    sh("mkdir mine quiet; echo mine > mine/utt2spk; ln -s in link")
    soundfile.write(tmp_path / "quiet/a.wav", np.zeros(8000), 8000)
    before = listing(tmp_path / "in") | listing(tmp_path / "mine")
    for output in ("in", "in/new", "link/s0/new"):
        assert "among the audio" in fails(f"{RUN} extractor.onnx in {output}")
    assert "did not write" in fails(f"{RUN} extractor.onnx in mine")
    assert "holds no audio" in fails(f"{RUN} extractor.onnx mine out")
    assert "silent" in fails(f"{RUN} --noise=quiet extractor.onnx in out")
    sh(f"{RUN} extractor.onnx in out")
    assert "would replace" in fails(f"{RUN} --model=out/mplda extractor.onnx in out")
    assert listing(tmp_path / "in") | listing(tmp_path / "mine") == before


@pytest.mark.parametrize(
    ("names", "speakers"),
    [
        ("a/1 a/x/2 b/1", "a a b"),
        ("corpus/wav/a/1 corpus/wav/b/1", "a b"),
        ("wav/a/1 wav/b/1 wav/b/2 stray", "a b b"),
        ("1 2 3", ""),
        ("calls/1 calls/2", ""),
        ("1 2 3 old/4 new/5", ""),
    ],
)
def test_which_subfolders_are_speakers(tmp_path, names, speakers):
    for name in names.split():
        write_voice(tmp_path / f"{name}.wav", 0)
    assert list(speaker_folders(find_audio(tmp_path), tmp_path).values()) == speakers.split()


def test_babble_is_made_of_the_other_speakers(tmp_path):
    time, files = np.arange(32000) / 16000, {}
    for name, pitch in {"a": 500, "b": 1500}.items():
        files[name] = tmp_path / f"{name}.wav"
        soundfile.write(files[name], 0.1 * np.sin(2 * np.pi * pitch * time), 16000)
    speech = (0.1 * np.sin(2 * np.pi * 1000 * time)).astype(np.float32)
    copies = dict(Copier(files, {"a": "a", "b": "b"}, {}, 0).copies("a", Clip.of(speech, 16000)))
    own, clean, other = np.abs(np.fft.rfft(copies["-noisy"].read()))[[1000, 2000, 3000]]
    assert own < 1e-3 * other
    assert -0.5 < 20 * np.log10(clean / other) < 10.5
    assert 1.5 <= copies["-short"].seconds < 2


@pytest.mark.parametrize("verdict", ["This model is better", "as good", "cosine is better"])
def test_the_verdict_comes_from_speakers_that_the_model_has_not_seen(verdict):
    sample, taught = Simulator(20, contrast=10).sample([8] * 80), []
    keys = np.arange(640).astype(str).astype(object)
    vectors = sample.vectors * np.geomspace(1, 30, 20) if "This" in verdict else sample.vectors
    if "as good" in verdict:  # The speakers lie so far apart that no system errs.
        vectors = vectors + 100 * np.random.default_rng(0).normal(size=(80, 20))[sample.speakers]
    utterances = Utterances.of(vectors, sample.snr, keys=keys, originals=keys)

    def learn(some, speakers):
        taught.append(set(speakers))
        if "cosine" in verdict:
            return MixturePlda(lda_dim=1, shrink="none").fit(some, speakers)
        return MixturePlda(shrink="none").fit(some, speakers)

    report = assess(utterances, sample.speakers, learn)
    assert verdict in report
    assert "2240 targets" in report
    assert sorted(s for known in taught for s in set(range(80)) - known) == list(range(80))


@pytest.fixture
def two(toy, tmp_path):
    """One set of files as two networks hear it."""
    files = write_speakers(tmp_path / "in", range(4))
    other = write_network(tmp_path / "other.onnx", seed=1)
    return [Extractor(path).embed(files) for path in (toy, other)]


def test_a_model_refuses_another_extractor(two, sh, fails, tmp_path):
    ours, theirs = two
    model = MixturePlda(shrink="none").fit(ours, np.arange(16) // 4)
    model.save(tmp_path / "mplda", binary=False)
    model = MixturePlda.load(tmp_path / "mplda")
    assert ours.extractor in model.summary()
    for use in (model.enroll, model.adapted, model.cluster, lambda u: model.score_matrix(u, u)):
        with pytest.raises(InputError, match=f"{ours.extractor}, not for {theirs.extractor}"):
            use(theirs)
    with pytest.raises(InputError, match="cannot be compared"):
        MixturePlda.cosine().score_matrix(ours, theirs)
    with pytest.raises(InputError, match=theirs.extractor):
        MixturePlda.cosine().score_matrix(ours, ours, cohort=theirs)
    unknown = MixturePlda(shrink="none").fit(ours.vectors, np.arange(16) // 4, ours.snr)
    assert unknown.backend.digest() == model.backend.digest()
    assert unknown.adapted(theirs).backend.extractor == theirs.extractor

    sh("""compute-embeddings extractor.onnx in/s0 ark,scp:a.ark,a.scp
        compute-embeddings other.onnx in ark,scp:b.ark,b.scp; cat a.scp b.scp > both.scp""")
    cluster = "ivector-mplda-cluster --missing-snr=prior mplda {} ark:/dev/null".format
    sh(cluster("scp:a.scp"))
    assert all(theirs.extractor in fails(cluster(t)) for t in ("ark:b.ark", "scp:b.scp"))
    assert "both.scp: vectors of" in fails(cluster("scp:both.scp"))
    assert theirs.extractor in fails(f"{RUN} --model=mplda other.onnx in out")
    sh("cp a.ark b.ark; " + cluster("ark:b.ark"))  # A record that no longer fits is ignored.


@pytest.mark.parametrize("kept", ["memory", "file", "folder", "pickle"])
def test_a_gallery_refuses_another_extractor(two, tmp_path, kept):
    (ours, theirs), cosine = two, MixturePlda.cosine()
    gallery = cosine.open_gallery(tmp_path / "g.db") if kept == "file" else cosine.enroll()
    gallery.add("ann", ours.take(0))
    gallery.add("bob", ours.vectors[4])
    if kept == "folder":
        gallery.save(tmp_path / "saved")
        gallery = cosine.enroll().load(tmp_path / "saved")
    elif kept != "memory":
        gallery = pickle.loads(pickle.dumps(gallery))
    assert gallery.verify("ann", ours.take(0)) == pytest.approx(1)
    for use in (gallery.verify, gallery.add, gallery.replace, lambda _, u: gallery.identify(u)):
        with pytest.raises(InputError, match=theirs.extractor):
            use("ann", theirs.take(0))
    assert gallery.labels == ["ann", "bob"]
    if kept == "file":
        with pytest.raises(InputError, match=r"g\.db: the model is for"):
            MixturePlda(shrink="none").fit(theirs, np.arange(16) // 4).open_gallery(
                tmp_path / "g.db"
            )
    gallery.remove("ann")
    gallery.remove("bob")
    gallery.add("eve", theirs.take(0))
    assert gallery.utterances("eve").extractor == theirs.extractor
