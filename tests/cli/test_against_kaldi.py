"""Our commands beside the real Kaldi programs that they replace, and inside Kaldi's pipes."""

import kaldiio
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.corpus import DATA, SNR, TABLES, TRAIN, read_keys, read_scores

pytestmark = pytest.mark.usefixtures("kaldi", "corpus")

PAIRS = "\"cut -d' ' -f1,2 trials |\""
SPEAKER_PAIRS = "\"cut -d' ' -f1,2 trials_multi |\""
MEANS = "ivector-mean ark:enroll/spk2utt ark:enroll/ivector.ark ark:means.ark ark,t:num_utts.ark"
MODES = ["", "--simple-length-normalization=true", "--normalize-length=false"]


def assert_same_scores(ours="ours", theirs="theirs"):
    assert read_keys(ours) == read_keys(theirs)
    assert_allclose(read_scores(ours), read_scores(theirs), atol=1e-3, rtol=0)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("binary", ["true", "false"])
def test_kaldis_model_scores_as_in_kaldi(sh, mode, binary):
    sh(f"ivector-compute-plda --binary={binary} {DATA} plda; {MEANS}")
    for arguments in (
        f"plda {TABLES} {PAIRS}",
        f"--num-utts=ark:num_utts.ark plda ark:means.ark ark:test/ivector.ark {SPEAKER_PAIRS}",
    ):
        sh(f"ivector-plda-scoring {mode} {arguments} theirs")
        sh(f"ivector-mplda-score {mode} {arguments} ours")
        assert_same_scores()


def test_kaldis_model_of_real_vectors(sh, shared):
    data = shared / "noisy"
    sh(f"ivector-compute-plda ark:{data}/train/spk2utt ark:{data}/train/ivector.ark plda")
    arguments = f"plda ark:{data}/enroll/ivector.ark ark:{data}/test/ivector.ark"
    arguments += f" \"gunzip -c {data}/trials.gz | cut -d' ' -f1,2 | head -20000 |\""
    sh(f"ivector-plda-scoring {arguments} theirs; ivector-mplda-score {arguments} ours")
    assert_same_scores()


def test_the_pipes_of_the_sre16_recipe(sh):
    def chain(table):
        return (
            f"ark:ivector-subtract-global-mean mean.vec {table} ark:- | "
            "transform-vec lda.mat ark:- ark:- | ivector-normalize-length ark:- ark:- |"
        )

    sh(f"""
        ivector-mean scp:train/ivector.scp mean.vec
        ivector-compute-lda --dim=8 ark:train/ivector.ark ark:train/utt2spk lda.mat
        ivector-mplda-train --utt2snr=ark:train/utt2snr ark:train/spk2utt \
            '{chain("scp:train/ivector.scp")}' piped
        {MEANS}
        awk '{{n[substr($1,1,8)]++; s[substr($1,1,8)]+=$2}} END {{for (k in n) print k, s[k]/n[k]}}' \
            enroll/utt2snr > spk2snr
        options="--normalize-length=true --num-utts=ark:num_utts.ark --enroll-utt2snr=ark:spk2snr
            --test-utt2snr=ark:test/utt2snr"
        ivector-mplda-score $options 'ivector-mplda-copy --smoothing=0.0 piped - |' \
            '{chain("ark:means.ark")}' '{chain("scp:test/ivector.scp")}' {SPEAKER_PAIRS} ours
        copy-vector '{chain("ark:means.ark")}' ark,t:e.ark
        copy-vector '{chain("scp:test/ivector.scp")}' ark,t:t.ark
        ivector-mplda-score $options piped ark:e.ark ark:t.ark trials_multi theirs
    """)
    assert_same_scores()
    eer = sh("paste trials_multi ours | awk '{print $6, $3}' | compute-eer -").stdout
    assert float(eer) < 30


@pytest.mark.parametrize(
    ("theirs", "ours", "rest"),
    [
        ("ivector-copy-plda", "ivector-mplda-copy", "plda"),
        ("ivector-copy-plda", "ivector-mplda-copy", "--smoothing=0.3 --binary=false plda"),
        ("ivector-adapt-plda", "ivector-mplda-adapt", "plda ark:other.ark"),
        (
            "ivector-adapt-plda",
            "ivector-mplda-adapt",
            "--within-covar-scale=0.75 --between-covar-scale=0.25 --mean-diff-scale=0.5 "
            "plda ark:other.ark",
        ),
    ],
)
def test_kaldi_reads_what_we_make_of_its_model(sh, theirs, ours, rest):
    vectors = dict(kaldiio.load_ark("test/ivector.ark"))
    kaldiio.save_ark("other.ark", {key: 1.3 * value + 0.2 for key, value in vectors.items()})
    sh(f"ivector-compute-plda {DATA} plda")
    for name, program in (("theirs", theirs), ("ours", ours)):
        sh(f"ivector-plda-scoring '{program} {rest} - |' {TABLES} {PAIRS} {name}")
    assert_same_scores()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("energy", [0.1, 0.5, 0.9, 1])
def test_dense_scores(sh, corpus, mode, energy):
    keys = list(dict(kaldiio.load_ark("test/ivector.ark")))
    (corpus / "reco2utt").write_text(f"b {' '.join(keys[:30])}\na {' '.join(keys[:29:-1])}\n")
    arguments = f"{mode} --target-energy={energy} plda ark:reco2utt ark:test/ivector.ark"
    sh(f"""
        ivector-compute-plda {DATA} plda
        ivector-plda-scoring-dense {arguments} ark:theirs
        ivector-mplda-score-dense {arguments} ark:ours
    """)
    ours, theirs = dict(kaldiio.load_ark("ours")), dict(kaldiio.load_ark("theirs"))
    assert list(ours) == list(theirs)
    for key in theirs:
        assert_allclose(ours[key], theirs[key], atol=1e-3)


@pytest.mark.parametrize("size", [2, 3])
def test_with_few_segments_kaldi_depends_on_rounding_and_we_do_not(sh, corpus, size):
    """Its PCA takes a direction in which the segments do not vary."""
    keys = list(dict(kaldiio.load_ark("train/ivector.ark")))
    sh(f"ivector-compute-plda {DATA} plda")
    groups = [keys[start : start + 9 * size : 9] for start in range(0, 300, 30)]
    lines = (f"r{i} {' '.join(own)}\n" for i, own in enumerate(groups))
    (corpus / "reco2utt").write_text("".join(lines))
    # The same vectors and model in another order of the dimensions, which can change no score.
    vectors = {key: value[::-1].copy() for key, value in kaldiio.load_ark("train/ivector.ark")}
    kaldiio.save_ark("turned.ark", vectors)
    sh("ivector-compute-plda ark:train/spk2utt ark:turned.ark turned")
    changes = []
    for program in ("ivector-plda-scoring-dense", "ivector-mplda-score-dense"):
        sh(
            f"{program} plda ark:reco2utt ark:train/ivector.ark ark:one; {program} turned ark:reco2utt ark:turned.ark ark:two"
        )
        one, two = (
            np.array([matrix for _, matrix in kaldiio.load_ark(name)]) for name in ("one", "two")
        )
        changes.append(abs(one - two).max())
    assert changes[1] < 1e-3
    assert changes[0] > 0.1 or size == 3  # three segments span two directions, which can be enough


@pytest.mark.parametrize("stop", ["threshold=-0.5", "threshold=0", "threshold=1", "reco2num-spk"])
def test_clustering_finds_the_speakers_that_kaldi_finds(sh, corpus, stop):
    keys = list(dict(kaldiio.load_ark("train/ivector.ark")))
    (corpus / "reco2utt").write_text(
        "".join(f"r{i} {' '.join(keys[45 * i : 45 * i + 45])}\n" for i in range(6))
    )
    ours, theirs = (
        (f"--{stop}",) * 2 if "=" in stop else (f"--{stop}=ark:n", f"--{stop}-rspecifier=ark:n")
    )
    sh(f"""
        ivector-compute-plda {DATA} plda; awk '{{print $1, NR}}' reco2utt > n
        ivector-plda-scoring-dense plda ark:reco2utt ark:train/ivector.ark ark:dense
        agglomerative-cluster {theirs} ark:dense ark:reco2utt ark,t:theirs
        ivector-mplda-cluster {ours} --reco2utt=ark:reco2utt plda ark:train/ivector.ark ark,t:ours
    """)
    one, other = (np.array(read_keys(name)).reshape(6, 45, 2) for name in ("ours", "theirs"))
    assert (one[..., 0] == other[..., 0]).all()
    assert (
        (one[:, None, :, 1] == one[:, :, None, 1]) == (other[:, None, :, 1] == other[:, :, None, 1])
    ).all()


@pytest.mark.parametrize("table", ["ark,scp:dense.ark,dense.scp", "ark,t,scp:dense.ark,dense.scp"])
def test_kaldi_clusters_our_dense_scores(sh, corpus, table):
    lines = [line.split() for line in (corpus / "train/spk2utt").read_text().splitlines()[:2]]
    (corpus / "reco2utt").write_text(f"call {' '.join(lines[0][1:] + lines[1][1:])}\n")
    sh(f"""
        ivector-mplda-score-dense --target-energy=1 --utt2snr=ark:train/utt2snr mplda \
            ark:reco2utt ark:train/ivector.ark {table}
        echo call 2 > reco2num
        agglomerative-cluster --reco2num-spk-rspecifier=ark:reco2num scp:dense.scp ark:reco2utt \
            ark,t:labels
    """)
    labels = np.array([label for _, label in read_keys("labels")])
    agreement = np.mean((labels == labels[0]) == (np.arange(18) < 9))
    assert max(agreement, 1 - agreement) > 0.8


@pytest.mark.parametrize("options", ["", "--preset=paper", "--preset=paper --lda-dim=7"])
def test_an_exported_model_gives_our_scores_in_kaldi(sh, options):
    second = "lda-dim" in options
    pipe = (
        "ark:ivector-subtract-global-mean mean.vec ark:{}/ivector.ark ark:- | "
        "transform-vec transform.mat ark:- ark:- | ivector-normalize-length ark:- ark:- |"
        + " transform-vec second.mat ark:- ark:- |"
        * second
    )
    sh(f"""
        ivector-mplda-train --num-components=1 {options} {TRAIN} single
        ivector-mplda-copy --export-mean=mean.vec --export-transform=transform.mat \
            {"--export-second-transform=second.mat" * second} single plda
        ivector-mplda-score {SNR} single {TABLES} trials ours
        ivector-plda-scoring --normalize-length=false plda \
            '{pipe.format("enroll")}' '{pipe.format("test")}' {PAIRS} theirs
    """)
    assert_same_scores()
