"""Embeddings of several crops, embeddings as plain text, and features given by mistake."""

from pathlib import Path

import kaldiio
import numpy as np
import pytest
from numpy.testing import assert_allclose

from kaldi_mplda import InputError
from kaldi_mplda.kaldi.vectors import read_vector, read_vectors

CROPS = np.random.default_rng(0).normal(size=(2, 4, 24)).astype(np.float32)


def in_files(save, suffix):
    def write(arrays):
        for key, array in arrays.items():
            save(key + suffix, array)
        Path("list").write_text("".join(f"{key} {key}{suffix}\n" for key in arrays))
        return "scp:list"

    return write


def in_archive(**options):
    return lambda arrays: kaldiio.save_ark("all.ark", arrays, **options) or "ark:all.ark"


WRITERS = {
    "npz": lambda arrays: np.savez("all.npz", **arrays) or "all.npz",
    "npy": in_files(np.save, ".npy"),
    "savetxt": in_files(np.savetxt, ".txt"),
    "binary": in_archive(),
    "text": in_archive(text=True),
    "compressed": in_archive(compression_method=2),
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_crops_give_their_mean(write):
    table = read_vectors(write({"a": CROPS[0], "b": CROPS[1, :3]}))
    assert_allclose(table.values, [CROPS[0].mean(axis=0), CROPS[1, :3].mean(axis=0)], atol=0.03)


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
@pytest.mark.parametrize("shape", [(300, 40), (20, 80), (50, 768), (15, 13)])
def test_features_are_refused(write, shape):
    features = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    with pytest.raises(InputError, match=rf"key 'a'.*shape \({shape[0]}, .*features"):
        read_vectors(write({"a": features}))


def test_a_mean_is_never_pooled():
    np.save("transform.npy", CROPS[0])
    with pytest.raises(InputError, match="found a matrix"):
        read_vector("transform.npy")


@pytest.mark.parametrize("shape", [(24,), (1, 24)])
@pytest.mark.parametrize(
    "options",
    [{}, {"delimiter": ","}, {"header": "spk 1"}, {"newline": "\r\n"}, {"encoding": "utf-8-sig"}],
)
def test_a_vector_from_savetxt(shape, options):
    write = in_files(lambda name, array: np.savetxt(name, array, **options), ".txt")
    vector = CROPS[0, 0]
    assert read_vectors(write({"a": vector.reshape(shape)})).values.tolist() == [vector.tolist()]
    assert read_vector("a.txt").tolist() == vector.tolist()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0,5\n1,5\n", "decimal comma"),
        ("0.5\nnan\n", "not finite"),
        ("1 2 3\n4 5\n", "different counts"),
        ("7 [ 1 2 ]\n", "not a number"),
    ],
)
def test_other_text_names_its_fault(text, cause):
    with pytest.raises(InputError, match=f"key 'a' .*{cause}"):
        read_vectors(in_files(lambda name, _: Path(name).write_text(text), ".txt")({"a": None}))
