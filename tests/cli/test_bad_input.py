"""Bad input gives one error that names the place and the cause, and leaves the output alone."""

import re
from pathlib import Path

import kaldiio
import numpy as np
import pytest

from tests.corpus import DATA, SNR, TABLES, TRAIN, read_keys, read_scores

pytestmark = pytest.mark.usefixtures("corpus")

SCORE = f"ivector-mplda-score {SNR}"
KEY = "spk00000-test000003"

# Every command that reads vectors, with {} for the table that is damaged.
READERS = {
    "train": "ivector-mplda-train --shrink=none --utt2snr={snr} ark:test/spk2utt {vectors} out",
    "score": "ivector-mplda-score --enroll-utt2snr=ark:enroll/utt2snr --test-utt2snr={snr} mplda "
    "ark:enroll/ivector.ark {vectors} trials out",
    "cohort": f"{SCORE} --cohort={{vectors}} --cohort-utt2snr={{snr}} mplda {TABLES} trials out",
    "calibrate": "ivector-mplda-calibrate --enroll-utt2snr=ark:enroll/utt2snr "
    "--test-utt2snr={snr} mplda ark:enroll/ivector.ark {vectors} trials out",
    "adapt": "ivector-mplda-adapt --utt2snr={snr} mplda {vectors} out",
    "dense": "ivector-mplda-score-dense --utt2snr={snr} mplda ark:test/spk2utt {vectors} ark:out",
    "cluster": "ivector-mplda-cluster --utt2snr={snr} mplda {vectors} ark:out",
    "identify": "ivector-mplda-identify --enroll-utt2snr=ark:enroll/utt2snr --test-utt2snr={snr} "
    "mplda ark:enroll/ivector.ark {vectors} out",
}


@pytest.fixture
def refused(fails, corpus):
    """Check that a command fails with these words, and that `out` stays as it was."""

    def run(command, *words):
        (corpus / "out").write_text("earlier")
        message = fails(command)
        assert all(word in message for word in words), message
        assert (corpus / "out").read_text() == "earlier"
        assert not list(corpus.glob(".*tmp"))

    return run


def rewrite(name, change, text=False):
    vectors = {key: value.copy() for key, value in kaldiio.load_ark("test/ivector.ark")}
    vectors[KEY] = change(vectors[KEY])
    kaldiio.save_ark(name, vectors, text=text)


@pytest.mark.parametrize("command", READERS.values(), ids=READERS)
def test_bad_vectors_and_snrs(sh, refused, command):
    rewrite("nan", lambda v: v * np.nan)
    rewrite("inf", lambda v: v + np.inf, text=True)
    rewrite("short", lambda v: v[:-1])
    sh(f"""
        cat test/ivector.ark test/ivector.ark > twice; head -c -8 test/ivector.ark > cut
        sed '/{KEY}/s/ivector.ark/gone.ark/' test/ivector.scp > broken
        sed '/{KEY}/d' test/utt2snr > lacking; sed '/{KEY}/s/ .*/ nan/' test/utt2snr > nan_snr
    """)
    for table, *words in [
        ("ark:nan", "nan", KEY, "not finite"),
        ("ark:inf", "inf", KEY, "not finite"),
        ("ark:short", "short", KEY, "11", "12"),
        ("ark:twice", "twice", "duplicate key"),
        ("ark:cut", "cut", "truncated"),
        ("scp:broken", "broken", KEY, "gone.ark"),
        ("'ark:cat test/ivector.ark; exit 3 |'", "status 3"),
    ]:
        refused(command.format(vectors=table, snr="ark:test/utt2snr"), *words)
    for table, *words in [("lacking", "no SNR", "--missing-snr=prior"), ("nan_snr", "not finite")]:
        refused(
            command.format(vectors="ark:test/ivector.ark", snr=f"ark:{table}"), table, KEY, *words
        )
    lenient = command.replace(" ", " --missing-snr=prior ", 1)
    done = sh(lenient.format(vectors="ark:test/ivector.ark", snr="ark:lacking"))
    assert re.search(f"WARNING.*no SNR.*{KEY}", done.stderr)


@pytest.mark.parametrize("name", [name for name in READERS if name != "train"])
def test_vectors_that_do_not_fit_the_model(sh, refused, name):
    vectors = dict(kaldiio.load_ark("test/ivector.ark"))
    kaldiio.save_ark("long", {key: np.r_[value, value] for key, value in vectors.items()})
    kaldiio.save_ark("large", {key: 30 * value for key, value in vectors.items()})
    sh("awk '{print $1, $2 - 60}' test/utt2snr > low")
    refused(READERS[name].format(vectors="ark:long", snr="ark:test/utt2snr"), "long", "24", "12")
    log = sh(READERS[name].format(vectors="ark:large", snr="ark:low")).stderr
    assert re.search(r"WARNING.*vectors lie far.* to .* against .* to ", log)
    assert re.search(r"WARNING.*SNRs lie far.* median is .* against .* to ", log)


@pytest.mark.parametrize("name", READERS)
def test_a_vector_of_zeros_is_missing(sh, refused, corpus, name):
    rewrite("zero", lambda v: 0 * v)
    command = READERS[name].format(vectors="{}", snr="ark:test/utt2snr")
    if name in ("score", "calibrate", "dense", "identify"):
        refused(command.format("ark:zero"), KEY, "zero", "=skip" * (name != "dense"))
        command = command.replace(" ", " --missing-trials=skip ", 1)
    if name != "dense":
        assert re.search(f"WARNING.*all zeros.*{KEY}", sh(command.format("ark:zero")).stderr)
        result = (corpus / "out").read_bytes()
        sh(f"sed /{KEY}/d test/ivector.scp > rest; " + command.format("scp:rest"))
        assert (corpus / "out").read_bytes() == result


def test_clean_input_gives_no_warning(sh):
    assert (
        "WARNING" not in sh(f"ivector-mplda-train {TRAIN} m; {SCORE} m {TABLES} trials out").stderr
    )


def test_trials_with_unknown_keys(sh, refused):
    sh("sed '5s/^spk/who/; 9s/test0/what/' trials > some; sed 's/^/x/' trials > all; : > none")
    refused(f"{SCORE} mplda {TABLES} some out", "2 of", "line 5", "who0", "what", "=skip")
    skipping = f"{SCORE} --missing-trials=skip mplda {TABLES}"
    refused(f"{skipping} all out", "No trial can be scored")
    refused(f"{skipping} none out", "no trials")
    assert "2 had errors" in sh(f"{skipping} some out").stderr
    assert read_keys("out") == [
        keys for i, keys in enumerate(read_keys("trials")) if i not in (4, 8)
    ]
    np.testing.assert_allclose(
        read_scores("out"), np.delete(read_scores("scores"), [4, 8]), atol=1e-4
    )


def test_an_snr_is_needed_only_for_vectors_that_trials_use(sh):
    sh(f"sed -i '/{KEY}/d' test/utt2snr trials scores; {SCORE} mplda {TABLES} trials out")
    np.testing.assert_allclose(read_scores("out"), read_scores("scores"), atol=1e-4)


@pytest.mark.parametrize(
    ("prepare", "command", "words"),
    [
        ("", f"ivector-mplda-train {DATA} out", ["--utt2snr", "required", "choose --alignment=vector"]),
        ("", f"ivector-mplda-score mplda {TABLES} trials out", ["--enroll-utt2snr", "=prior"]),
        ("", f"{SCORE} mplda enroll/ivector.ark ark:test/ivector.ark trials out", ["lacks 'ark:'"]),
        ("", f"{SCORE} mplda {TABLES} ark:trials out", ["drop 'ark:'"]),
        ("", f"{SCORE} trials {TABLES} mplda out", ["trials", "not a model"]),
        ("", f"{SCORE} mplda {TABLES} scores out", ["line 1", "score file"]),
        ("", f"{SCORE} mplda ark:enroll/ivector.scp ark:test/ivector.ark trials out", ["'scp:'"]),
        ("", f"{SCORE} mplda scp:enroll/ivector.ark ark:test/ivector.ark trials out", ["'ark:'"]),
        (
            "",
            "ivector-mplda-score --enroll-utt2snr=ark:test/utt2snr --test-utt2snr=ark:enroll/utt2snr "
            "mplda ark:test/ivector.ark ark:enroll/ivector.ark trials out",
            ["swapped"],
        ),
        ("", "ivector-mplda-train --num-components=1 ark:train/ivector.ark ark:train/spk2utt out", ["order"]),
        ("", "ivector-mplda-train --num-components=1 ark:train/utt2spk ark:train/ivector.ark out", ["utt2spk"]),
        ("echo u a.wav > wav.scp; echo RIFF0000WAVE > a.wav", "ivector-mplda-adapt --missing-snr=prior mplda scp:wav.scp out", ["wav.scp given"]),
        ("sed -i '1i who what' trials", f"{SCORE} mplda {TABLES} trials out", ["header"]),
        ("sed -i '1i utt snr' test/utt2snr", f"{SCORE} mplda {TABLES} trials out", ["header"]),
        ("sed -i 's/\\./,/' test/utt2snr", f"{SCORE} mplda {TABLES} trials out", ["decimal comma"]),
        ("gzip < trials > packed", f"{SCORE} mplda {TABLES} packed out", ["gunzip -c"]),
        ("gzip trials; truncate -s -20 trials.gz", f"{SCORE} mplda {TABLES} 'gunzip -c trials.gz | sed \\$d |' out", ["failed with status"]),
        ("", f"{SCORE} 'cat mplda; false |' {TABLES} trials out", ["status 1"]),
        ("head -1 trials | sed 's/ target/ nontarget/' >> trials", f"{SCORE} mplda {TABLES} trials out", ["conflicting labels"]),
        ("sed -i '3s/ [a-z]*$//' trials", f"ivector-mplda-calibrate {SNR} mplda {TABLES} trials out", ["line 3", "label is missing"]),
        ("sed -i '/ target/d' trials", f"ivector-mplda-calibrate {SNR} mplda {TABLES} trials out", ["trials", "target"]),
        ("awk '{print $1, (NR != 2)}' enroll/utt2snr > n", f"{SCORE} --num-utts=ark:n mplda {TABLES} trials out", ["enroll000001", "positive"]),
        ("awk 'NR > 1 {print $1, 2}' enroll/utt2snr > n", f"{SCORE} --num-utts=ark:n mplda {TABLES} trials out", ["enroll000000", "no count"]),
        ("head -1 train/spk2utt >> train/spk2utt", f"ivector-mplda-train {TRAIN} out", ["duplicate key 'spk00000'"]),
        ("sed -i '2s/$/ spk00000-train000000/' train/spk2utt", f"ivector-mplda-train {TRAIN} out", ["several speakers"]),
        ("sed -i '1s/$/ spk00000-train000000/' train/spk2utt", f"ivector-mplda-train {TRAIN} out", ["twice"]),
        ("sed -i '2,$d' train/spk2utt", f"ivector-mplda-train {TRAIN} out", ["1 speakers and 9 vectors"]),
        ("cut -d' ' -f1,2 train/spk2utt > s; mv s train/spk2utt", f"ivector-mplda-train {TRAIN} out", ["80 speakers and 80 vectors"]),
        ("sed -i '1s/$/ ghost/' test/spk2utt", READERS["dense"].format(vectors="ark:test/ivector.ark", snr="ark:test/utt2snr"), ["ghost", "no vector"]),
        ("awk '{print $1, $2, 0, 1.5}' test/utt2spk > test/spk2utt", READERS["dense"].format(vectors="ark:test/ivector.ark", snr="ark:test/utt2snr"), ["looks like segments", "reco2utt"]),
        ("", f"ivector-mplda-train --utt2uniq=ark:train/utt2spk {TRAIN} out", ["train/utt2spk", "looks like utt2spk"]),
        ("", f"{SCORE} --enroll-spk2utt=ark:enroll/spk2utt --enroll-utt2uniq=ark:enroll/utt2spk mplda {TABLES} trials_multi out", ["looks like utt2spk"]),
        ("sed -i 's/^/x-/' test/utt2snr", f"{SCORE} mplda {TABLES} trials out", ["no SNR", "keys such as 'x-spk"]),
        ("sed -i 's/ spk/ x-spk/g' train/spk2utt", f"ivector-mplda-train {TRAIN} out", ["'x-spk", "keys such as 'spk"]),
        ("echo '[ 1 2 ]' > mean.vec", f"{SCORE} --mean=mean.vec mplda {TABLES} trials out", ["mean.vec", "2", "12"]),
        ("", f"ivector-mplda-train --num-components=33 {TRAIN} out", ["--num-components", "32"]),
        ("", "ivector-mplda-copy --export-mean=a --export-transform=b mplda out", ["one component"]),
        ("head -c 900 mplda > cut", "ivector-mplda-copy cut out", ["cut", "truncated"]),
        ("ivector-mplda-copy --binary=false mplda - | sed 's/<Version> 3/<Version> 7/' > new", "ivector-mplda-copy new out", ["version 7", "newer"]),
    ],
)  # fmt: skip
def test_mistakes_are_named(sh, refused, prepare, command, words):
    sh(prepare)
    refused(command, *words)


def test_utterances_without_vectors_are_skipped_in_training(sh):
    sh("sed -i '1s/$/ ghost/' train/spk2utt; echo nobody phantom >> train/spk2utt")
    log = sh(f"ivector-mplda-train --shrink=none {TRAIN} out").stderr
    assert re.search("WARNING.*2 of 722 utterances have no vector.*ghost", log)
    assert Path("out").read_bytes() == Path("mplda").read_bytes()


def test_an_output_pipe_is_not_started_for_bad_input(refused):
    refused(f"{SCORE} mplda {TABLES} 'echo a b |' '| cat > out'", "no vector")
