"""Entering a recipe at the back-end stage."""

import shutil

import pytest

PROTOCOL = "data/pooled/protocols/read"


@pytest.fixture
def own(librispeech_run, tmp_path, shared):
    """The finished run's folders as a user's: x-vectors, and paths from where the user stands."""
    recipe = type(librispeech_run)("sre12", tmp_path / "new work", ["--vectors", "my vectors"])
    recipe.vectors = shutil.copytree(librispeech_run.work / PROTOCOL, tmp_path / "my vectors")
    (tmp_path / "exp").symlink_to(librispeech_run.work / "exp")
    for path in recipe.vectors.glob("*/ivector.scp"):
        path.rename(path.with_name("xvector.scp"))
    return recipe


def test_own_vectors_give_the_recipes_results(own, librispeech_run):
    own.run(*own.corpus, "--nj=2", "--stop-stage=9")
    assert own.rows("exp/RESULTS") == librispeech_run.rows("exp/RESULTS")
    own.run("--stage=9", "--stop-stage=9")
    assert own.rows("exp/RESULTS") == librispeech_run.rows("exp/RESULTS")


def test_durations_are_used_only_if_every_folder_has_them(own):
    (own.vectors / "test/utt2dur").rename(own.vectors / "aside")
    own.run(*own.corpus, "--nj=1", "--systems=default", "--stop-stage=8")
    log = own.work / "exp/backend/pooled/own/default/log/train.1.log"
    assert "--utt2dur" not in log.read_text()
    shutil.copy(own.vectors / "aside", own.vectors / "test/utt2dur")
    own.run(*own.corpus, "--nj=1", "--systems=default", "--stop-stage=7")
    assert "--utt2dur" in log.read_text()


def test_genders_and_trials_between_utterances(own, shared):
    table = (shared / "audio/LibriSpeech/SPEAKERS.TXT").read_text().splitlines()[1:]
    genders = {line.split()[0]: line.split()[2] for line in table}
    for part in ("train", "enroll"):
        lines = (f"{speaker} {gender}\r\n" for speaker, gender in genders.items())
        (own.vectors / part / "spk2gender").write_text("".join(lines))
    enrolled = {
        spk: keys.split()[0] for spk, keys in own.table(own.vectors / "enroll/spk2utt").items()
    }
    trials = own.rows(own.vectors / "test/trials_clean")
    for path in own.vectors.glob("test/trials_*"):
        path.unlink()
    lines = (
        f"{int(label == 'target')} {enrolled[spk]} {test}\r\n\r\n" for spk, test, label in trials
    )
    (own.vectors / "test/trials").write_text("".join(lines))
    own.run(*own.corpus, "--nj=1", "--systems=plda")
    counts = {row[0]: int(row[3]) + int(row[4]) for row in own.rows("exp/RESULTS")[1:]}
    women = sum(genders[model] == "F" for model, _, _ in trials)
    assert counts == {"female": women, "male": len(trials) - women}
    assert not (own.work / "exp/papers").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("rm train/utt2snr", "compute_snr.sh writes it"),
        ("rm enroll/xvector.scp", "holds none of"),
        ("rm test/trials_*", "no labelled list"),
        ("echo 1088 absent target >> test/trials_clean", "no vector for 1 keys"),
    ],
)
def test_a_bad_folder_is_explained(own, sh, damage, message):
    sh(f"cd 'my vectors'; {damage}")
    assert message in own.error(*own.corpus)
