"""Identification, clustering, adaptation and fusion as commands, beside Python."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from kaldi_mplda import MixturePlda, Quality, fit_fusion
from kaldi_mplda.formats import joins
from tests.corpus import DATA, SNR, TABLES, TRAIN, read_keys, read_scores, read_side

pytestmark = pytest.mark.usefixtures("corpus")
COHORT = "--cohort=ark:train/ivector.ark --cohort-utt2snr=ark:train/utt2snr"
SPEAKERS = "--enroll-spk2utt=ark:enroll/spk2utt"


@pytest.mark.parametrize("model", ["mplda", "builtin:cosine"])
@pytest.mark.parametrize("options", ["", SPEAKERS, f"{COHORT} --cohort-spk2utt=ark:train/spk2utt"])
def test_the_best_matches_are_a_sort_of_all_scores(sh, model, options):
    trials = "trials_multi" if options == SPEAKERS else "trials"
    sh(f"ivector-mplda-score {SNR} {options} {model} {TABLES} {trials} all")
    everything = list(zip(read_keys("all"), read_scores("all"), strict=True))
    threshold = float(np.mean(np.sort(read_scores("all"))[-51:-49]))
    sh(
        f"ivector-mplda-identify --num-best=3 --threshold={threshold} {SNR} {options} {model} {TABLES} best"
    )
    expected = []
    for test, _ in read_keys("test/utt2snr"):
        own = sorted((line for line in everything if line[0][1] == test), key=lambda line: -line[1])
        expected += [line for line in own[:3] if line[1] >= threshold]
    assert read_keys("best") == [keys for keys, _ in expected]
    assert_allclose(read_scores("best"), [score for _, score in expected], atol=1e-3)


def test_a_threshold_that_nobody_reaches_gives_an_empty_file(sh, corpus):
    assert (
        "Matched 0 of"
        in sh(f"ivector-mplda-identify --threshold=2 builtin:cosine {TABLES} best").stderr
    )
    assert (corpus / "best").read_bytes() == b""


def test_found_speakers_train_a_model(sh):
    vectors, snr, _ = read_side("train")
    sh("ivector-mplda-cluster builtin:cosine ark:train/ivector.ark ark,t:found")
    labels = [label for _, label in read_keys("found")]
    assert (
        np.unique(labels, return_inverse=True)[1].tolist()
        == MixturePlda.cosine().cluster(vectors).tolist()
    )
    sh(
        "ivector-mplda-train --utt2spk=ark:found --utt2snr=ark:train/utt2snr ark:train/ivector.ark own"
    )
    assert MixturePlda.load("own").summary() == MixturePlda().fit(vectors, labels, snr).summary()


def test_utt2spk_trains_the_same_model(sh, fails, corpus):
    train = (
        "ivector-mplda-train --shrink=none --utt2spk=ark:train/utt2spk --utt2snr=ark:train/utt2snr"
    )
    sh(f"{train} ark:train/ivector.ark again")
    assert (corpus / "again").read_bytes() == (corpus / "mplda").read_bytes()
    assert "2 with --utt2spk" in fails(f"{train} {DATA} out", 1)
    assert "3 arguments" in fails("ivector-mplda-train ark:train/ivector.ark out", 1)


def test_adaptation_with_labels_equals_python(sh):
    vectors, snr, speakers = read_side("test")
    sh(
        "ivector-mplda-adapt --spk2utt=ark:test/spk2utt --utt2snr=ark:test/utt2snr mplda ark:test/ivector.ark new"
    )
    expected = MixturePlda.load("mplda").adapted(vectors, snr, speakers=speakers)
    assert_allclose(MixturePlda.load("new").residuals_, expected.residuals_)


def test_diarization_writes_an_rttm(sh, fails, corpus):
    keys = [key for key, _ in read_keys("train/utt2spk")[:36]]
    lines = [
        f"{key} call{i // 18} {0.75 * (i % 18)} {0.75 * (i % 18) + 1.5}\n"
        for i, key in enumerate(keys)
    ]
    (corpus / "segments").write_text("".join(lines))
    cluster = "ivector-mplda-cluster --utt2snr=ark:train/utt2snr"
    rest = "mplda ark:train/ivector.ark ark,t:labels"
    sh(
        f"printf 'call0 2\\ncall1 1\\n' > n; {cluster} --reco2num-spk=ark:n --segments=segments --rttm=rttm {rest}"
    )
    assert [key for key, _ in read_keys("labels")] == keys
    turns = [line.split() for line in (corpus / "rttm").read_text().splitlines()]
    assert " ".join(turns[-1]) == "SPEAKER call1 1 0.000 14.250 <NA> <NA> 1 <NA> <NA>"
    assert {turn[7] for turn in turns[:-1]} == {"1", "2"}
    assert sum(float(turn[4]) for turn in turns[:-1]) == pytest.approx(14.25)
    assert "needs --segments" in fails(f"{cluster} --rttm=rttm {rest}")
    assert "give one of" in fails(f"{cluster} --threshold=0 --num-speakers=2 {rest}")
    assert "call1" in fails(
        f"sed -i 2d n; {cluster} --reco2num-spk=ark:n --segments=segments {rest}"
    )


def test_fusion_equals_python_and_joins_by_key(sh, fails):
    sh(f"ivector-mplda-score builtin:cosine {TABLES} trials cosines; sort -r cosines > shuffled")
    sh(f"ivector-mplda-train-fusion {SNR} trials scores shuffled fusion")
    sh(f"ivector-mplda-fuse {SNR} fusion scores shuffled out")
    (_, e_snr, whose), (_, t_snr, tested) = read_side("enroll"), read_side("test")
    pairs, qualities = (
        np.argwhere(np.ones((len(whose), len(tested)))),
        (Quality(e_snr), Quality(t_snr)),
    )
    scores = [read_scores("scores"), read_scores("cosines")]
    fusion = fit_fusion(scores, np.equal.outer(whose, tested).ravel(), pairs, *qualities)
    assert read_keys("out") == read_keys("trials")
    assert_allclose(read_scores("out"), fusion.apply(scores, pairs, *qualities), atol=1e-3)
    assert "2 score files, not 1" in fails(f"ivector-mplda-fuse {SNR} fusion scores out")
    assert "--enroll-utt2snr" in fails("ivector-mplda-fuse fusion scores shuffled out")
    assert "not a fusion" in fails("ivector-mplda-fuse mplda scores out")


def test_tables_that_stay_on_disk_give_the_same_results(sh, monkeypatch, corpus):
    from kaldi_mplda import arrays
    from kaldi_mplda.cli import adapt, cluster, identify, score, score_dense, train

    monkeypatch.setattr(joins, "_MOST_BYTES", 0)
    monkeypatch.setattr(arrays, "_MOST_BYTES_READ", 0)
    snr = "--utt2snr=ark:test/utt2snr"
    for module, arguments in [
        (train, f"{TRAIN} {{}}"),
        (score, f"{SNR} {COHORT} {SPEAKERS} mplda {TABLES} trials_multi {{}}"),
        (identify, f"{SNR} mplda {TABLES} {{}}"),
        (adapt, f"{snr} mplda scp:test/ivector.scp {{}}"),
        (cluster, f"{snr} mplda ark:test/ivector.ark ark:{{}}"),
        (score_dense, f"{snr} mplda ark:test/spk2utt ark:test/ivector.ark ark:{{}}"),
    ]:
        sh(f"{module.PROGRAM.name} {arguments.format('in_memory')}")
        assert module.PROGRAM.run(arguments.format("on_disk").split()) == 0
        assert (corpus / "on_disk").read_bytes() == (corpus / "in_memory").read_bytes(), module


def test_the_channels_of_an_rttm(sh, fails, corpus):
    a, b, c = (key for key, _ in read_keys("test/utt2spk")[:3])
    (corpus / "segments").write_text(f"{a}\tz 0 2 0\r\n{b} z 1 3 1\r\n\r\n{c} y 0 1\r\n")
    cluster = "ivector-mplda-cluster --num-speakers=1 --segments=segments --rttm=rttm"
    rest = "builtin:cosine ark:test/ivector.ark ark:labels"
    sh(f"{cluster} --rttm-channel=0 {rest}")
    turns = [line.split()[1:5] for line in (corpus / "rttm").read_text().splitlines()]
    assert list(map(" ".join, turns)) == ["y 0 0.000 1.000", "z 0 0.000 2.000", "z 1 1.000 2.000"]
    for reco2utt, cause in [
        (f"p {a}\nq {b}\n", "splits the recording 'z'"),
        (f"z {a} {b}\ny {b} {c}\n", "belongs to several recordings"),
    ]:
        (corpus / "reco2utt").write_text(reco2utt)
        assert cause in fails(f"{cluster} --reco2utt=ark:reco2utt {rest}")
    assert "also reads" in fails(f"{cluster} --rttm=segments {rest}")
    assert "one word" in fails(f"ivector-mplda-cluster --prefix='a b' {rest}")
    (corpus / "rttm").write_text("earlier")
    fails(f"{cluster} builtin:cosine ark:test/ivector.ark 'ark:| exit 3'")
    assert (corpus / "rttm").read_text() == "earlier"


@pytest.mark.parametrize("last", ["more", "more.gz"])
def test_a_forgotten_output_does_not_cost_the_last_score_file(sh, fails, corpus, last):
    sh("cp scores more; gzip -k more")
    before = (corpus / last).read_bytes()
    assert "holds scores" in fails(f"ivector-mplda-train-fusion trials scores {last}")
    assert (corpus / last).read_bytes() == before
    sh("for _ in 1 2; do ivector-mplda-train-fusion trials scores fusion; done")


def test_raw_scores_by_command(sh):
    sh(f"ivector-mplda-train --shrink=none --calibrated {TRAIN} calibrated")
    snr = "--utt2snr=ark:test/utt2snr"
    for command in (
        f"score {SNR} {{}} {TABLES} trials -",
        f"identify {SNR} {{}} {TABLES} -",
        f"score-dense {snr} {{}} ark:test/spk2utt ark:test/ivector.ark ark:-",
        f"cluster --threshold=0 {snr} {{}} ark:test/ivector.ark ark:-",
    ):
        raw, plain = (
            sh("ivector-mplda-" + command.format(model)).stdout
            for model in ("--raw-scores calibrated", "mplda")
        )
        assert raw == plain
