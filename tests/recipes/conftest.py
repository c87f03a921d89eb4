"""Small runs of the recipes, and a miniature corpus in SRE12's layout."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.recipes.miniature_sre12 import build_sre12

ROOT = Path(__file__).resolve().parents[2]
SMALL = ["--num-gauss=32", "--ubm-iters=1", "--ivector-dim=40", "--extractor-iters=3"]


class Recipe:
    """One recipe with its working folder. `corpus` holds the options that stage 0 needs."""

    def __init__(self, name, work, corpus):
        self.script, self.work, self.corpus = ROOT / "egs" / name / "run.sh", work, corpus

    def run(self, *options, status=0, cwd=None, env=None):
        done = subprocess.run(
            [self.script, "--work-dir", self.work, *map(str, options)],
            cwd=cwd or self.work.parent,
            env=env,
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    def error(self, *options, **where):
        """The one ERROR line of a run that must fail."""
        lines = self.run(*options, status=1, **where).stderr.splitlines()
        (error,) = [line for line in lines if line.startswith("ERROR")]
        return error

    def rows(self, name):
        return [line.split() for line in (self.work / name).read_text().splitlines()]

    def table(self, name):
        return {row[0]: " ".join(row[1:]) for row in self.rows(name)}

    def scores(self):
        paths = self.work.glob("exp/backend/*/*/*/scores")
        return {str(path.relative_to(self.work)): self.rows(path) for path in paths}

    def copy(self, work):
        subprocess.run(["cp", "-a", self.work, work], check=True)
        return Recipe(self.script.parent.name, work, self.corpus)


def librispeech_in(work, shared):
    options = ["--corpus", shared / "audio/LibriSpeech", "--noise", shared / "audio/noise"]
    return Recipe(
        "librispeech", work, [*options, "--train-sets=train-small", "--eval-sets=eval-small"]
    )


@pytest.fixture
def librispeech(tmp_path, shared):
    return librispeech_in(tmp_path / "work", shared)


@pytest.fixture(scope="session")
def librispeech_run(tmp_path_factory, shared, kaldi):
    """The README's small run, finished. Tests that change it take a copy."""
    readme = (ROOT / "egs/librispeech/README.md").read_text()
    options = shlex.split(re.search(r"run.sh (.*?)```", readme, re.DOTALL)[1].replace("\\\n", ""))
    recipe = librispeech_in(tmp_path_factory.mktemp("librispeech") / "Jo's $work", shared)
    recipe.run(*options, *recipe.corpus)
    return recipe


@pytest.fixture(scope="session")
def discs(tmp_path_factory, shared):
    folder = tmp_path_factory.mktemp("discs")
    build_sre12(folder, shared / "audio")
    return folder


def sre12_in(folder, discs, shared):
    corpora = shutil.copytree(discs, folder / 'LDC\'s "discs" $1')
    options = [f"--{name}={corpora / name}" for name in ("sre06", "sre08", "sre10", "sre12")]
    recipe = Recipe("sre12", folder / "work", [*options, "--noise", shared / "audio/noise"])
    recipe.corpora = corpora
    return recipe


@pytest.fixture
def sre12(tmp_path, discs, shared):
    return sre12_in(tmp_path, discs, shared)


@pytest.fixture(scope="session")
def sre12_run(tmp_path_factory, discs, shared, kaldi):
    recipe = sre12_in(tmp_path_factory.mktemp("sre12"), discs, shared)
    recipe.run(*recipe.corpus, *SMALL, "--nj=1", "--stop-stage=9")
    return recipe


@pytest.fixture
def largest_difference():
    """Compare the `scores()` of two runs, whose trials must be the same and in one order."""

    def compare(first, second):
        assert first and first.keys() == second.keys()
        pairs = [pair for name in first for pair in zip(first[name], second[name], strict=True)]
        assert all(one[:2] == other[:2] for one, other in pairs)
        return max(abs(float(one[2]) - float(other[2])) for one, other in pairs)

    return compare


@pytest.fixture
def utils(monkeypatch):
    """Lets a command line say "$utils/step.sh"."""
    monkeypatch.setenv("utils", str(ROOT / "utils"))
    return ROOT / "utils"
