"""The README's examples run, and the error rates in it and in results.md are the commands' own."""

import json
import re
import sys
from statistics import mean

import pytest

from tests.audio.toy import write_network, write_speakers, write_voice
from tests.conftest import ROOT

README, RESULTS = ((ROOT / page).read_text("utf-8") for page in ("README.md", "docs/results.md"))
# Both are in the order of the tables' columns.
CORPORA = ["arabic", "commands", "commonvoice", "ravdess"]
SETS = [("noisy", "ivector"), ("noisy", "neural"), ("noisy", "campplus"), ("field", "campplus")]


def tables(folder, prefix=""):
    return " ".join(f"--{prefix}{name}=ark:{folder}/{name}" for name in ("utt2snr", "utt2dur"))


def known(folder):
    return f"{tables(folder)} --utt2uniq=ark:{folder}/utt2uniq"


SCORE = f"ivector-mplda-score {tables('d/enroll', 'enroll-')} {tables('d/test', 'test-')}"
TRIALS = "ark:enroll.ark ark:test.ark trials"


def stated(page, rows, column):
    """The first figure of a column, in the first row of each of these names."""
    lines = (re.search(rf"^\| {re.escape(row)} \|(.*)", page, re.M)[1] for row in rows)
    return [float(re.search(r"[\d.]+", line.split("|")[column])[0]) for line in lines]


def eers(done):
    return [system["eer_percent"] for system in json.loads(done.stdout)["systems"]]


def mean_eers(runs):
    return [mean(system) for system in zip(*map(eers, runs), strict=True)]


def code(language, way_in):
    """The blocks of code under one of the README's ways in, which start in bold."""
    section = README.split(f"**{way_in}")[1].split("\n**")[0]
    return "".join(re.findall(rf"```{language}\n(.*?)```", section, re.S))


@pytest.fixture
def data(sh, shared, column):
    folder, kind = SETS[column]
    sh(f"""ln -s '{shared / folder}' d
        for side in train enroll test; do ln -s d/$side/{kind}.ark $side.ark; done""")


@pytest.mark.parametrize("corpus", CORPORA)
def test_error_rates_on_the_real_corpora(sh, shared, kaldi, corpus):
    """Each half of a corpus is learnt from in turn, and the other is scored."""
    sh(f"""ln -s '{shared}/field/train' '{shared}/real/{corpus}'/[ab] .
        ivector-mplda-train {known("train")} ark:train/spk2utt ark:train/campplus.ark unadapted""")
    script = f"""
        gunzip -c $scored/trials.gz > trials
        copy-vector ark:$learnt/campplus.ark ark,scp:all.ark,all.scp
        awk 'NR == FNR {{original[$2]; next}} $1 in original' $learnt/utt2uniq all.scp > new.scp
        top=$(($(wc -l < new.scp) / 10))
        vectors="ark:$scored/campplus.ark ark:$scored/campplus.ark trials"
        ivector-mean scp:new.scp mean.vec
        ivector-mplda-score --mean=mean.vec --cohort=scp:new.scp \
            --cohort-top=$((top < 20 ? 20 : top)) builtin:cosine $vectors cosine.scores
        ivector-mplda-adapt {tables("$learnt")} unadapted scp:new.scp adapted
        ivector-mplda-train {known("$learnt")} ark:$learnt/spk2utt scp:all.scp trained
        for model in unadapted adapted trained; do
          ivector-mplda-score {tables("$scored", "enroll-")} {tables("$scored", "test-")} \
              $model $vectors $model.scores
        done
        ivector-mplda-eval --json=- trials {{cosine,unadapted,adapted,trained}}.scores
    """
    measured = mean_eers(sh(f"learnt={a} scored={b}\n{script}") for a, b in ("ab", "ba"))
    rows = (
        "Cosine with AS-norm",
        "Ours, unadapted",
        "Ours, adapted without labels",
        "Ours, trained with labels",
    )
    assert measured == pytest.approx(stated(README, rows, CORPORA.index(corpus)), abs=0.2)


@pytest.mark.parametrize("column", range(len(SETS)))
def test_error_rates_on_read_english(sh, kaldi, data, column):
    done = sh(f"""
        gunzip -c d/trials.gz > trials
        ivector-mean ark:train.ark mean.vec
        ivector-mplda-score --mean=mean.vec --cohort=ark:train.ark --cohort-top=300 \
            --cohort-spk2utt=ark:d/train/spk2utt builtin:cosine {TRIALS} cosine
        ivector-mplda-train {known("d/train")} ark:d/train/spk2utt ark:train.ark model
        {SCORE} model {TRIALS} default
        {SCORE} --cohort=ark:train.ark {tables("d/train", "cohort-")} model {TRIALS} cohort
        ivector-mplda-eval --json=- trials cosine default cohort
    """)
    table = RESULTS.split("| One segment")[1]
    rows = "Cosine with AS-norm", "Default", "With a cohort"
    assert eers(done) == pytest.approx(stated(table, rows, column), abs=0.2)


@pytest.mark.parametrize("column", range(len(SETS)))
def test_error_rates_in_a_new_domain(sh, kaldi, data, column):
    """Keys start with their corpus. Each of two is left out of training in turn."""
    script = f"""
        gunzip -c d/trials.gz | grep ^$corpus > trials
        grep -v ^$corpus d/train/spk2utt > spk2utt
        copy-vector ark:train.ark ark,scp:copy.ark,copy.scp
        ivector-mplda-train {known("d/train")} ark:spk2utt ark:train.ark model
        ivector-mplda-adapt {known("d/train")} model "scp:grep ^$corpus copy.scp |" model.adapted
        {SCORE} model {TRIALS} unadapted
        {SCORE} model.adapted {TRIALS} adapted
        ivector-mplda-eval --json=- trials unadapted adapted
    """
    measured = mean_eers(sh(f"corpus={corpus}\n{script}") for corpus in ("so", "ls"))
    assert measured == pytest.approx(stated(RESULTS, ("Unadapted", "Adapted"), column), abs=0.3)


def test_the_way_in_from_embeddings(sh):
    arrays = """
from kaldi_mplda.simulation import Simulator
simulator = Simulator(12, seed=1)
known, new = simulator.sample([8] * 80), simulator.sample([4] * 50)
train, speakers, unlabelled = known.vectors, known.speakers, new.vectors
enroll, test = new.vectors[::4], new.vectors[1::4]
"""
    check = "assert scores.diagonal().mean() > 0 > scores.mean()"
    sh(f"{sys.executable} -", stdin=(arrays + code("python", "From embeddings") + check).encode())


def test_the_way_in_from_audio(sh, tmp_path):
    write_network(tmp_path / "extractor.onnx")
    write_speakers(tmp_path / "speakers")
    for take, name in enumerate(("ann.flac", "call.flac", "meeting.flac")):
        write_voice(tmp_path / name, 50, take)
    sh(re.sub("pip install .*", "", code("sh", "From audio")))
    assert (tmp_path / "rttm").read_text().startswith("SPEAKER meeting ")
    assert float(sh(f"{sys.executable} -", stdin=code("python", "From audio").encode()).stdout) > 0
