"""The simulated corpus of the command tests, and ways to read what commands write."""

from pathlib import Path

import numpy as np

from kaldi_mplda.formats.joins import join_tables
from kaldi_mplda.kaldi.tables import read_floats, read_tokens
from kaldi_mplda.kaldi.vectors import read_vectors
from kaldi_mplda.simulation import Simulator

DIMENSION = 12
DATA = "ark:train/spk2utt ark:train/ivector.ark"
TRAIN = f"--utt2snr=ark:train/utt2snr {DATA}"
SNR = "--enroll-utt2snr=ark:enroll/utt2snr --test-utt2snr=ark:test/utt2snr"
TABLES = "ark:enroll/ivector.ark ark:test/ivector.ark"


def write_corpus(folder):
    simulator = Simulator(DIMENSION, seed=1, contrast=8)
    simulator.sample(np.full(80, 9)).write(folder / "train")
    people = simulator.sample(np.full(12, 8))
    # Speakers enrol with one to three utterances.
    enrolled = np.arange(96) % 8 <= people.speakers % 3
    enroll = people.take(np.flatnonzero(enrolled)).write(folder / "enroll")
    test = people.take(np.flatnonzero(~enrolled)).write(folder / "test")
    for name, models in (("trials", enroll), ("trials_multi", sorted({key[:8] for key in enroll}))):
        lines = [f"{e} {t} {'non' * (e[:8] != t[:8])}target\n" for e in models for t in test]
        (folder / name).write_text("".join(lines))


def read_side(folder):
    """Vectors, SNRs and speakers of a data folder."""
    table = read_vectors(f"ark:{folder}/ivector.ark")
    snr, speakers = read_floats(f"ark:{folder}/utt2snr"), read_tokens(f"ark:{folder}/utt2spk")
    return table.values, np.array([snr[k] for k in table.keys]), [speakers[k] for k in table.keys]


def read_scores(path):
    return np.array([float(line.split()[2]) for line in Path(path).read_text().splitlines()])


def read_keys(path):
    return [line.split()[:2] for line in Path(path).read_text().splitlines()]


def read_real(folder, kind):
    """The utterances of a folder of real vectors, with all of its tables, and their speakers."""
    tables = {"snr": "utt2snr", "durations": "utt2dur", "originals": "utt2uniq"}
    table = read_vectors(f"ark:{folder}/{kind}.ark")
    data = join_tables(table, {column: f"ark:{folder}/{name}" for column, name in tables.items()})
    speakers = read_tokens(f"ark:{folder}/utt2spk")
    return data, np.array([speakers[key] for key in table.keys])


def pairwise_f1(found, true):
    """Over all pairs of utterances, of being put with the same speaker."""
    counts = np.zeros((np.max(found) + 1, len(set(true))))
    np.add.at(counts, (found, np.unique(true, return_inverse=True)[1]), 1)
    both, ours, theirs = ((n * (n - 1)).sum() for n in (counts, counts.sum(1), counts.sum(0)))
    return 2 * both / (ours + theirs)
