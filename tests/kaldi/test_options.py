import re
from importlib.metadata import entry_points

import pytest

from kaldi_mplda import InputError, __version__
from kaldi_mplda.kaldi.options import Option, describe, parse

OPTIONS = [
    Option("top-n", int, "", minimum=1),
    Option("scale", 0.5, ""),
    Option("binary", True, ""),
    Option("mode", "fail", "", choices=("fail", "skip")),
    Option("table", str, ""),
]


@pytest.mark.parametrize(
    ("words", "name", "value"),
    [
        ([], "top_n", None),
        (["--TOP_N=2", "--top-n=+3"], "top_n", 3),
        (["--scale=1e-1"], "scale", 0.1),
        (["--binary=F"], "binary", False),
        (["--binary=0", "--binary"], "binary", True),
        (["--mode=Skip"], "mode", "skip"),
        (["--table=ark:a=b |"], "table", "ark:a=b |"),
        (["--table=x", "--table="], "table", None),
    ],
)
def test_values(words, name, value):
    assert parse(words, OPTIONS)[0][name] == value


@pytest.mark.parametrize(
    "word",
    [
        "--binary=",
        "--binary=yes",
        "--top-n",
        "--top-n=1.5",
        "--top-n=0",
        "--top=1",
        "--scale=nan",
        "--scale=0,5",
        "--mode=x",
    ],
)
def test_bad_options_are_named(word):
    with pytest.raises(InputError, match=word.partition("=")[0]):
        parse([word], OPTIONS)


def test_options_end_at_the_first_positional_or_at_two_dashes():
    assert parse(["-", "--binary=false"], OPTIONS)[1] == ["-", "--binary=false"]
    assert parse(["--scale=1", "--", "--x"], OPTIONS)[1] == ["--x"]


def test_the_command_line_wins_over_config_files(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    first.write_bytes(b"\xef\xbb\xbf# note\r\n\r\n--top-n=2 # why\r\n --scale=2\r\n--mode=skip")
    second.write_text("--scale=3\n")
    values, _ = parse(["--top-n=5", f"--config={first}", f"--config={second}"], OPTIONS)
    assert (values["top_n"], values["scale"], values["mode"]) == (5, 3, "skip")
    second.write_text("\nscale=3\n")
    with pytest.raises(InputError, match="second: line 2: expected --name=value"):
        parse([f"--config={second}"], OPTIONS)


def test_help_lists_the_advanced_options_after_the_others():
    text = describe([Option("a", 1, "", advanced=True), Option("b", 1, "")])
    assert re.match(r"Options:\n  --b .*\n\nAdvanced options:\n  --a .*\n\nStandard options:", text)
    assert "Advanced" not in describe(OPTIONS)


def test_every_command_gives_its_version(sh):
    scripts = entry_points(group="console_scripts")
    names = [entry.name for entry in scripts if entry.value.startswith("kaldi_mplda.")]
    lines = sh("; ".join(f"{name} --version" for name in names)).stdout.decode().splitlines()
    assert lines == [f"{name} (kaldi_mplda) {__version__}" for name in names] != []
