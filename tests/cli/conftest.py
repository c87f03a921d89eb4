"""A small simulated corpus and its models, laid out as the examples in `--help` expect."""

import shutil
import subprocess

import pytest

from tests.corpus import SNR, TABLES, TRAIN, write_corpus


@pytest.fixture(scope="session")
def corpus_original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    write_corpus(folder)
    commands = [
        f"ivector-mplda-train --shrink=none {TRAIN} mplda",
        f"ivector-mplda-score {SNR} mplda {TABLES} trials scores",
        "ivector-mplda-train-fusion trials scores fusion",
    ]
    subprocess.run(" && ".join(commands), shell=True, cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def corpus(corpus_original, tmp_path, monkeypatch):
    """The test's own copy, which is also its working folder."""
    shutil.copytree(corpus_original, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path
