"""Damaged files are read or refused with an `InputError`, in little memory, and never crash.

FUZZ_CASES sets the number of cases for each kind of file.
"""

import gzip
import json
import os
import random
import re
import struct
import tracemalloc
from collections import Counter
from contextlib import suppress
from pathlib import Path

import kaldiio
import numpy as np
import pytest

from kaldi_mplda import InputError, MixturePlda, Quality, Utterances, load_calibration, load_fusion
from kaldi_mplda.formats.trials import read_trials
from kaldi_mplda.kaldi import vectors as vector_tables
from kaldi_mplda.kaldi.score_files import LabelledTrials, ScoredTrials
from kaldi_mplda.kaldi.tables import read_counts, read_floats, read_word_table
from kaldi_mplda.kaldi.vectors import open_vectors, read_vector, read_vectors

SAVED = Path(__file__).parent / "saved/v1"
NEWER = SAVED.with_name("v2")
PROBES = Utterances.of(**json.loads((NEWER / "expected.json").read_text())["probes"])
SIZES = [0, 1, 2, 4097, 2**31 - 1, 2**32 - 1]
WORDS = [
    b"0",
    b"-1",
    b"1e308",
    b"1e-320",
    b"1e90",
    b"nan",
    b"2147483647",
    b"[",
    b"]",
    b"\n",
    b"\0B",
    b"",
]


def mutated(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at, change = rng.randrange(len(data) + 1), rng.randrange(5)
        if change == 0:
            data[at : at + 1] = rng.randbytes(1)
        elif change == 1:
            del data[at : at + rng.choice([1, 4, 50, 1 << 20])]
        elif change == 2:
            data[at:at] = data[rng.randrange(at + 1) : at][:200] + rng.randbytes(rng.randrange(3))
        elif change == 3 and (size := data.find(b"\x04", at)) >= 0:
            data[size + 1 : size + 5] = struct.pack("<I", rng.choice(SIZES))
        elif word := re.compile(rb"\S+").search(data, at):
            data[word.start() : word.end()] = rng.choice(WORDS)
    return bytes(data).replace(b"|", b"!")  # in a script, a final bar would ask for a command


def archives():
    seeds = []
    for dtype, text in ((np.float32, False), (np.float64, False), (np.float32, True)):
        vectors = {f"key{i}": np.arange(i, i + 3, dtype=dtype) for i in range(4)}
        kaldiio.save_ark(f"{len(seeds)}.ark", vectors, f"{len(seeds)}.scp", text=text)
        seeds.append(Path(f"{len(seeds)}.ark").read_bytes())
    return seeds


def scripts():
    return [Path(f"{i}.scp").read_bytes() for i in range(len(archives()))] + [b"a 0.ark:5[0:1]\n"]


def single_rows():
    rows, seeds = {f"key{i}": np.float32([[i, 1, 2]]) for i in range(3)}, []
    packed = [{"compression_method": method} for method in (2, 3, 5)]
    for style in [{}, {"text": True}, {"write_function": "numpy"}, *packed]:
        kaldiio.save_ark("rows.ark", rows, **style)
        seeds.append(Path("rows.ark").read_bytes())
    return seeds


def numpy_files():
    np.save("a.npy", np.float32([[1, 2, 3]]))
    np.savez("b.npz", a=np.float16([1, 2]))
    np.savez_compressed("c.npz", a=np.ones(2), b=np.ones((1, 2)))
    np.savez("d.npz", keys=["a", "b"], embeddings=np.eye(2))
    return [Path(name).read_bytes() for name in ("a.npy", "b.npz", "c.npz", "d.npz")]


def unpacked_trials():
    os.replace("input", "input.gz")
    return [len(part.enroll) for part in read_trials("input.gz")]


TRIAL_LISTS = [
    b"a b 1\nc d 0\n",
    b"a b tgt\nc d imp\n",
    b"a*b 1\nc*d 0\n",
    b"modelid\tsegmentid\tside\ttargettype\tsex\n1\tb\ta\ttarget\tf\n2\td\ta\tnontarget\tm\n",
]
SCORE_FILES = [
    b"a b 0.5 target 1.5 2\nc d -1 nontarget 3 4\n",
    b"a b 1 0.5\nc d 0 0.25\n",
    b"a*b 0.5 1\nc*d 0.25 0\n",
    b"0.5 target\n0.25 nontarget\n",
    b"0.5 a b\n0.25 c d\n",
    b"modelid\tsegmentid\tside\tLLR\n1\tb\ta\t3\n2\td\ta\t-4\n",
]


def score(model, **options):
    return model.score_matrix(PROBES, PROBES, enroll_speakers=[0, 0, 1, 2], **options)


def saved(folder, *names):
    return [file.read_bytes() for name in names for file in sorted(folder.glob(f"{name}.*"))]


def every_job(model):
    """The scores of a model through each path that reads other parts of it."""
    model.summary()
    cohort = {"cohort": PROBES, "cohort_weight": 1}
    means = PROBES.with_columns(counts=[2, 3, 1, 9])
    results = [score(model), score(model, **cohort), model.score_matrix(means, PROBES)]
    return np.vstack([*results, model.score_recording(PROBES), model.cluster(PROBES)])


def fused():
    quality, pairs = Quality(PROBES.snr), np.indices((4, 2))[0]
    return load_fusion("input").apply(PROBES.vectors.T[:2], pairs, quality, quality)


KINDS = {
    "archives": (archives, lambda: read_vectors("ark:input").values),
    "scripts": (scripts, lambda: read_vectors("scp:input").values),
    "stored archives": (archives, lambda: open_vectors("ark:input", 0).values[:]),
    "stored scripts": (scripts, lambda: open_vectors("scp,p:input", 0).values[:]),
    "single rows": (single_rows, lambda: read_vectors("ark:input").values),
    "npy": (lambda: numpy_files()[:2], lambda: read_vector("input")),
    "npz": (lambda: numpy_files()[1:], lambda: read_vectors("ark:input").values),
    "gzip": (lambda: [gzip.compress(text, mtime=0) for text in TRIAL_LISTS], unpacked_trials),
    "keys": (lambda: TRIAL_LISTS, lambda: LabelledTrials("input").pairs),
    "scores": (lambda: SCORE_FILES, lambda: ScoredTrials("input").read_scores("input")),
    "labelled scores": (
        lambda: SCORE_FILES[:4],
        lambda: LabelledTrials("input", with_scores=True).scores,
    ),
    "numbers": (
        lambda: [b"a 1.5\nb 2 \nc -3e1\n", b"a \0B\x04\0\0\x80?b \0B\x08\0\0\0\0\0\0\xf0?"],
        lambda: list(read_floats("ark:input").values()),
    ),
    "counts": (
        lambda: [b"a 1\nb 22 \n", b"a \0B\x04\3\0\0\0"],
        lambda: list(read_counts("ark:input").values()),
    ),
    "lists": (
        lambda: [b"a b c\nd e\nf g h i\n"],
        lambda: read_word_table("ark:input").sizes,
    ),
    "trials": (
        lambda: [b"a b\nc d\n", b"a b target\nc d nontarget\n", b"1 a b\n0 c d\n"],
        lambda: [len(part.enroll) for part in read_trials("input")],
    ),
    "models": (
        lambda: [f.read_bytes() for f in sorted(SAVED.glob("*.[bt]*")) if f.stem != "calibration"],
        lambda: score(MixturePlda.load("input")),
    ),
    "calibrations": (
        lambda: saved(SAVED, "calibration"),
        lambda: score(
            MixturePlda.load(SAVED / "every_step.bin"), calibration=load_calibration("input")
        ),
    ),
    "version 2 models": (
        lambda: saved(NEWER, "default", "learned", "every_step"),
        lambda: every_job(MixturePlda.load("input")),
    ),
    "version 2 calibrations": (
        lambda: saved(NEWER, "calibration"),
        lambda: MixturePlda.load(NEWER / "every_step.bin").score_matrix(
            PROBES, PROBES, calibration=load_calibration("input")
        ),
    ),
    "fusions": (lambda: saved(NEWER, "fusion"), fused),
}


@pytest.mark.filterwarnings("ignore::kaldi_mplda.DataWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_mutated_files(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(vector_tables, "_FEWEST_TEXT_BYTES", 0)
    make_seeds, read = KINDS[kind]
    rng, seeds, outcomes = random.Random(0), make_seeds(), Counter()
    tracemalloc.start()
    try:
        for _ in range(int(os.environ.get("FUZZ_CASES", 400))):
            Path("input").write_bytes(mutated(rng, rng.choice(seeds)))
            try:
                assert np.isfinite(read()).all()
                outcomes["read"] += 1
            except InputError:
                outcomes["refused"] += 1
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    print(kind, dict(outcomes), f"peak {peak >> 20} MB")
    assert peak < 100 << 20
    assert outcomes["read"] and outcomes["refused"]


@pytest.mark.filterwarnings("ignore::kaldi_mplda.DataWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize("value", [b"0", b"-1", b"1e90", b"-1e90", b"1e-320"])
@pytest.mark.parametrize("name", ["learned", "every_step", "calibration", "fusion"])
def test_an_extreme_value_in_each_array(name, value, tmp_path, monkeypatch):
    """Random damage seldom hits the small arrays, and leaves the rest of the file sound."""
    monkeypatch.chdir(tmp_path)
    kinds = {"calibration": "version 2 calibrations", "fusion": "fusions"}
    read, data = KINDS[kinds.get(name, "version 2 models")][1], (NEWER / f"{name}.txt").read_bytes()
    places = re.finditer(rb"(?<=\[)\s+\S+|\S+\s+(?=\])", data)
    for place in places:
        Path("input").write_bytes(data[: place.start()] + b" %s " % value + data[place.end() :])
        with suppress(InputError):
            assert np.isfinite(read()).all(), place
