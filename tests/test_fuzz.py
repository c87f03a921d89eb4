"""Damaged files are read or refused with an `InputError`, in little memory, and never crash.

FUZZ_CASES sets the number of cases for each kind of file.
"""

import json
import os
import random
import re
import struct
import tracemalloc
from collections import Counter
from pathlib import Path

import kaldiio
import numpy as np
import pytest

from kaldi_mplda import InputError, MixturePlda, Utterances, load_calibration
from kaldi_mplda.kaldi import uniform
from kaldi_mplda.kaldi.tables import read_counts, read_floats, read_token_lists
from kaldi_mplda.kaldi.trials import read_trials
from kaldi_mplda.kaldi.vectors import read_vectors

SAVED = Path(__file__).parent / "saved/v1"
PROBES = Utterances.of(**json.loads((SAVED / "expected.json").read_text())["probes"])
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


def score(model, **options):
    return model.score_matrix(PROBES, PROBES, enroll_speakers=[0, 0, 1, 2], **options)


KINDS = {
    "archives": (archives, lambda: read_vectors("ark:input").values),
    "scripts": (scripts, lambda: read_vectors("scp:input").values),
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
        lambda: [len(words) for words in read_token_lists("ark:input").values()],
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
        lambda: [file.read_bytes() for file in sorted(SAVED.glob("calibration.*"))],
        lambda: score(
            MixturePlda.load(SAVED / "every_step.bin"), calibration=load_calibration("input")
        ),
    ),
}


@pytest.mark.filterwarnings("ignore::kaldi_mplda.DataWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_mutated_files(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(uniform, "_FEWEST_TEXT_BYTES", 0)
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
