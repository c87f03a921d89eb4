"""What a command says of a mistaken command line is advice that works."""

import importlib
import pkgutil
import re
import shlex

import numpy as np
import pytest
import soundfile

from kaldi_mplda import cli
from kaldi_mplda.cli import compute_snr
from kaldi_mplda.kaldi.options import late_options
from kaldi_mplda.kaldi.tables import read_floats

MODULES = [f"{cli.__name__}.{each.name}" for each in pkgutil.iter_modules(cli.__path__)]
PROGRAMS = [m.PROGRAM for m in map(importlib.import_module, MODULES) if hasattr(m, "PROGRAM")]


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.name)
@pytest.mark.parametrize("missing", [0, 1])
def test_an_option_after_the_arguments_is_named(program, missing, capsys, tmp_path):
    count = max(len(re.sub(r"\[.*\]", "", program.positionals).split()) - missing, 1)
    assert program.run([*(f"ark:file{i}" for i in range(count)), "--verbose=1"]) == 1
    assert "options come first: put --verbose=1 before 'ark:file0'" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_after_two_dashes_a_file_may_look_like_an_option():
    assert late_options(["--binary", "a", "--", "--b"]) == late_options(["--", "a", "--b"]) == []


@pytest.mark.parametrize("name", ["call.wav", "my call.FLAC"])
def test_the_advice_for_one_audio_file_works(name, capsys):
    soundfile.write(name, np.random.default_rng(0).normal(0, 0.1, 8000), 8000)
    assert compute_snr.PROGRAM.run([name, "ark,t:snr"]) == 255
    advice = re.search('Write (".*?")', capsys.readouterr().err)[1]
    assert compute_snr.PROGRAM.run([*shlex.split(advice), "ark,t:snr"]) == 0
    assert list(read_floats("ark:snr")) == ["utt1"]


@pytest.mark.parametrize("prefix", ["ark:{}", "scp:{}", "ark:cat {} |"])
@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.mp3", "a.ogg"])
def test_an_audio_file_given_as_a_table_is_called_audio(prefix, name, capsys):
    soundfile.write(name, np.random.default_rng(0).normal(0, 0.1, 8000), 8000)
    assert compute_snr.PROGRAM.run([prefix.format(name), "ark,t:snr"]) == 255
    assert "this is an audio file" in capsys.readouterr().err
