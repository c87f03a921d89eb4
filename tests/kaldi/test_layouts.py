"""Other toolkits' trial lists and score files give exactly what their Kaldi form gives."""

import gzip
import io
import logging
from pathlib import Path

import numpy as np
import pytest

from kaldi_mplda import DataWarning, InputError
from kaldi_mplda.formats import columns
from kaldi_mplda.formats.trials import read_trials
from kaldi_mplda.kaldi.score_files import LabelledTrials, ScoredTrials

NIST = "modelid\tsegmentid"
UNLABELLED = {
    "Kaldi": "{e} {t}",
    "SRE16 to 19": f"{NIST}\tside\n{{e}}\t{{t}}\ta",
    "SRE21 and 24": f"{NIST}\n{{e}}\t{{t}}",
    "NIST without its header": "{e}\t{t}\ta",
}
KEYS = {
    "Kaldi": "{e} {t} {word}",
    "VoxCeleb and pyannote": "{digit} {e} {t}",
    "a word first": "{word} {e} {t}",
    "CN-Celeb": "{e} {t} {digit}",
    "VOiCES": "{e} {t} {short}",
    "Python's booleans": "{e} {t} {truth}",
    "ESPnet": "{e}*{t} {digit}",
    "SRE18": f"{NIST}\tside\ttargettype\tnum_enroll_segs\tgender\n{{e}}\t{{t}}\ta\t{{word}}\t1\t",
    "SRE21": f"{NIST}\ttargettype\tphone_num_match\n{{e}}\t{{t}}\t{{word}}\tN",
    "SRE18 without its header": "{e}\t{t}\ta\t{word}\t1\tY",
    "a header in another order": "# Test Label Enroll_ID\n{t} {digit} {e}",
    "a header that says target": "enroll test target\n{e} {t} {digit}",
}
SCORES = {
    "Kaldi": "{e} {t} {score}",
    "VoxSRC": "{score} {e} {t}",
    "SRE16 to 19": f"{NIST}\tside\tLLR\n{{e}}\t{{t}}\ta\t{{score}}",
    "SRE21 and 24": f"{NIST}\tLLR\n{{e}}\t{{t}}\t{{score}}",
    "NIST without its header": "{e} {t} a {score}",
}
LABELLED_SCORES = {
    "WeSpeaker": "{e} {t} {score} {word}",
    "WeSpeaker, normalised": "{e} {t} {score} {word} 21.5 19.25 0.125 1",
    "SpeechBrain": "{e} {t} {digit} {score}",
    "3D-Speaker": "{e} {t} {word} {score}",
    "ESPnet": "{e}*{t} {score} {digit}",
    "VoxCeleb's list and a score": "{digit} {e} {t} {score}",
    "the score first": "{score} {e} {t} {short}",
    "the keys last": "{score} {digit} {e} {t}",
}
TRIALS = [(e, t, e == t % 4, (e * 37 + t * 11) % 23 / 8 - 1) for e in range(4) for t in range(8)]


@pytest.fixture(params=["spk{}/a.wav", "10{}"], ids=["words", "numbers"])
def key(request):
    return request.param.format


def write(form, key, name="file"):
    *header, line = form.split("\n")
    lines = [
        line.format(
            e=key(e),
            t=key(t),
            word="target" if same else "nontarget",
            short="tgt" if same else "imp",
            digit=int(same),
            truth=same,
            score=score,
        )
        for e, t, same, score in TRIALS
    ]
    data = "\n".join([*header, *lines, ""]).encode()
    Path(name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return name


def pairs(trials):
    return [(trials.enroll_keys[e], trials.test_keys[t]) for e, t in trials.pairs]


def each(forms):
    return pytest.mark.parametrize("form", forms.values(), ids=forms)


@each(UNLABELLED | KEYS)
@pytest.mark.parametrize("name", ["file", "file.gz"])
def test_trial_lists(form, key, name, monkeypatch, caplog):
    monkeypatch.setattr(columns, "CHUNK_BYTES", 200)
    caplog.set_level(logging.INFO, "kaldi_mplda")
    parts = read_trials(write(form, key, name))
    found = [pair for part in parts for pair in zip(part.enroll, part.test, strict=True)]
    assert found == [(key(e), key(t)) for e, t, *_ in TRIALS]
    assert caplog.text.count(f"{name}: the columns are ") == 1


@each(KEYS | {f"{name} scores": form for name, form in LABELLED_SCORES.items()})
def test_labels(form, key):
    trials = LabelledTrials(write(form, key))
    assert pairs(trials) == [(key(e), key(t)) for e, t, *_ in TRIALS]
    assert trials.is_target.tolist() == [same for _, _, same, _ in TRIALS]


@each(SCORES | LABELLED_SCORES)
@pytest.mark.filterwarnings("error")
def test_scores_are_read_joined_and_written(form, key):
    scores, stream = [score for *_, score in TRIALS], io.BytesIO()
    listed = LabelledTrials(write(KEYS["Kaldi"], key, "trials"))
    assert listed.read_scores(write(form, key)).tolist() == scores
    own = ScoredTrials(Path("file"))
    kaldi = Path(write(SCORES["Kaldi"], key, "kaldi")).read_text()
    Path("reversed").write_text("".join(kaldi.splitlines(True)[::-1]))
    assert own.scores.tolist() == own.read_scores("reversed").tolist() == scores
    own.write_scores(stream, own.scores)
    assert stream.getvalue().decode() == kaldi


@each(LABELLED_SCORES | {"compute-eer": "{score} {word}", "label and score": "{digit} {score}"})
def test_a_score_file_alone(form, key):
    trials = LabelledTrials(write(form, key), with_scores=True)
    assert list(zip(trials.is_target, trials.scores, strict=True)) == [t[2:] for t in TRIALS]


def test_numeric_keys_beside_digits_are_never_guessed():
    Path("file").write_text("1 7 0\n0 8 1\n1 9 1\n")
    choices = "--trial-columns=enroll,test,label or --trial-columns=label,enroll,test"
    with pytest.raises(InputError, match=f"file: .*'1 7 0'.* key could be a label.*{choices}"):
        LabelledTrials("file")
    assert LabelledTrials("file", columns="Label,enrol,test").is_target.tolist() == [1, 0, 1]
    assert LabelledTrials("file", columns="enroll,test,label").is_target.tolist() == [0, 1, 1]
    Path("file").write_text("1 7 0\n0 8 1\n2 9 1\n")
    assert LabelledTrials("file").enroll_keys == ["1", "0", "2"]


@pytest.mark.parametrize("text", ["a b 0.5 0.7\n", "1 a b\n0 a c\n", "a b 1 0\na c 0 1\n", "0.5\n"])
def test_a_score_that_is_in_doubt_is_not_taken(text):
    Path("file").write_text(text)
    with pytest.raises(InputError, match="--score-columns"):
        ScoredTrials("file")


def test_named_columns(key):
    trials, scores = LabelledTrials(write(KEYS["Kaldi"], key, "trials")), [t[3] for t in TRIALS]
    for form, names in [("{t} {e} 0.5 {score} x", "test,enroll,-,score"), ("{score}", "score")]:
        assert trials.read_scores(write(form, key), columns=names).tolist() == scores
    Path("file").write_text("1\n2\n")
    with pytest.raises(InputError, match="2 scores without keys, but trials has 32"):
        trials.read_scores("file", columns="score")
    for names in ("enroll,score", "enroll,test", "enroll,test,score,score", "a,b,score"):
        with pytest.raises(InputError, match=f"--score-columns={names}: name each"):
            trials.read_scores("file", columns=names)


@pytest.mark.parametrize(
    "text", ["enroll test\n", "enroll test\nenroll x\n", "model test 1\na b 0"]
)
def test_a_trial_that_looks_like_a_header_is_kept(text):
    Path("file").write_text(text)
    assert sum(len(part.test) for part in read_trials("file")) == len(text.splitlines())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"\n{NIST}\ttargettype\n\na\tb\ttarget\nc\td\tmaybe\n", "line 5 .*'maybe' is not a label"),
        (f"{NIST}\na\tb\n", "line 1 .* names no label column"),
        (f"{NIST}\tlabel\n\tb\ttarget\n", "line 2 .* is a cell empty"),
        ('"a" "b" "target"', "line 1 .* without quotation marks"),
        ("a*b 1\nc*d 0\n*", "line 3: there are no keys"),
        ("a b 1\nc d target\n", "line 2 .* not a label such as 1 or 0"),
        ("a b 1\nc d 0\n1 e f\n", "line 3 .* taken as enroll,test,label"),
    ],
)
def test_the_layout_holds_for_every_line(text, message):
    Path("file").write_text(text)
    with pytest.raises(InputError, match=f"file: {message}"):
        LabelledTrials("file")


def test_labels_that_differ_from_the_trial_lists_are_pointed_out():
    Path("trials").write_text("a x target\na y nontarget\n")
    Path("scores").write_text("a y 0.5 target\na x 0.25 target\n")
    with pytest.warns(DataWarning, match="1 trials, such as 'a y', have another label"):
        assert np.array_equal(LabelledTrials("trials").read_scores("scores"), [0.25, 0.5])


CSV_STYLES = {
    "plain": lambda cells: ",".join(cells),
    "quoted": lambda cells: ",".join(f'"{cell}"' for cell in cells),
    "spaced, from Windows": lambda cells: ", ".join(cells) + "\r",
    "semicolons": lambda cells: ";".join(cells),
}


@each(KEYS | {f"{name} scores": form for name, form in LABELLED_SCORES.items()})
@pytest.mark.parametrize("style", CSV_STYLES.values(), ids=CSV_STYLES)
def test_csv_reads_as_the_same_columns_with_spaces(form, style, monkeypatch):
    monkeypatch.setattr(columns, "CHUNK_BYTES", 300)
    lines = Path(write(form, "spk{}/a.wav".format)).read_text().splitlines()
    Path("csv").write_bytes("\n".join(style(line.split()) for line in lines).encode())
    plain, found = (LabelledTrials(name, with_scores="score" in form) for name in ("file", "csv"))
    assert pairs(found) == pairs(plain)
    assert found.is_target.tolist() == plain.is_target.tolist()
    assert found.scores.tolist() == plain.scores.tolist()


@pytest.mark.parametrize(
    "text",
    [
        ",enroll,test,label,score\n0,a,x,True,2.5\n1,a,y,False,-1\n",
        'Enroll ID,Test ID,Notes,Label,Score\na,x,,target,2.5\na,y,"bad, cut",imp,-1\n,,,,\n',
        '\ufeff"","enroll","test","score","label"\n"1","a","x",2.5,TRUE\n"2","a","y",-1,FALSE',
    ],
    ids=["pandas", "a spreadsheet", "R"],
)
def test_csv_as_programs_export_it(text):
    Path("file").write_text(text)
    found = LabelledTrials("file", with_scores=True)
    assert pairs(found) == [("a", "x"), ("a", "y")]
    assert (found.is_target.tolist(), found.scores.tolist()) == ([True, False], [2.5, -1])


@pytest.mark.parametrize(
    ("text", "names", "cause"),
    [
        ("a,x,0.5\na,y,\n", None, "line 2 .* a cell is empty"),
        ('a,x,0.5\n"a,y,1\nb,y,2\n', None, "quotation mark is not closed"),
        ("a;x;0,5\n", None, "decimal comma"),
        ("a x 0,5\n", None, "decimal comma"),
        ("0,5\n1,25\n", "score", "decimal comma"),
    ],
)
def test_commas_never_give_another_score(text, names, cause):
    Path("file").write_text(text)
    with pytest.raises(InputError, match=f"file: .*{cause}"):
        ScoredTrials("file", columns=names)


def test_keys_may_still_hold_commas():
    Path("file").write_text("a,1 x,1 target\na,1 y,2 nontarget\n")
    assert pairs(LabelledTrials("file")) == [("a,1", "x,1"), ("a,1", "y,2")]


@pytest.mark.parametrize(
    "form",
    [
        "speaker enroll test label\nwho {e} {t} {word}",
        "model speaker_id utt1 utt2 label\nplda who {e} {t} {word}",
        "key enroll segment test trialtype label\nk {e} s {t} 1 {word}",
        f"{NIST}\ttrialtype\ttargettype\n{{e}}\t{{t}}\tphone\t{{word}}",
    ],
)
def test_the_surest_heading_names_the_column(form, key):
    trials = LabelledTrials(write(form, key))
    assert pairs(trials) == [(key(e), key(t)) for e, t, *_ in TRIALS]
    assert trials.is_target.tolist() == [same for _, _, same, _ in TRIALS]


@pytest.mark.parametrize("header", ["enroll_id enroll_file test score", "enroll test llr score"])
def test_two_headings_for_one_role_are_refused(header):
    Path("file").write_text(f"{header}\na b 0.5 1.5\n")
    with pytest.raises(InputError, match=r"columns . and . could each be the .*--score-columns"):
        ScoredTrials("file")
    assert ScoredTrials("file", columns="enroll,test,-,score").scores.tolist() == [1.5]


SPELLINGS = [("0", "1"), ("False", "True"), ("nontarget", "target")]


@pytest.mark.parametrize("decisions", SPELLINGS)
@pytest.mark.parametrize("labels", SPELLINGS)
@pytest.mark.parametrize("late", [0, 20_000], ids=["errors at once", "errors past the sample"])
def test_decisions_are_never_taken_for_labels(decisions, labels, late):
    rows = [(i - 0.5, i, i) for i in (0, 1) * (late // 2 + 2)] + [(0.75, 1, 0), (-0.75, 0, 1)]
    lines = [f"e t{i} {s} {decisions[d]} {labels[y]}\n" for i, (s, d, y) in enumerate(rows)]
    Path("file").write_text("".join(lines))
    with pytest.raises(InputError, match=f"line {late + 5} .* column 5 holds labels too"):
        LabelledTrials("file", with_scores=True)
    named = LabelledTrials("file", with_scores=True, columns="enroll,test,score,-,label")
    assert named.is_target.tolist() == [y for *_, y in rows]


def test_a_flag_after_a_label_in_words_is_passed_over():
    Path("file").write_text("a x 2 target 0\na y 3 nontarget 1\na z 1 nontarget 0\n")
    assert LabelledTrials("file", with_scores=True).is_target.tolist() == [True, False, False]
