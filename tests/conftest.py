"""Fixtures for the things that tests need from outside: commands, real Kaldi and real data."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).resolve().parents[1]

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=30,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("quick")
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # tests run side by side, and Kaldi crawls without this
os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])


def require(available, reason):
    """Skip a test whose requirement is missing, except in CI, where it has to be there."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def shared():
    """The folder of real data beside the checkout."""
    folder = ROOT.parent / "shared"
    require((folder / "noisy").is_dir(), "the real data in ../shared is not there")
    return folder


@pytest.fixture(scope="session")
def kaldi():
    require(shutil.which("ivector-plda-scoring"), "Kaldi's programs are not on PATH")


@pytest.fixture
def sh(tmp_path):
    """Run a bash command line in the test's folder, and check its exit status."""

    def run(command, status=0, stdin=b""):
        done = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", command],
            cwd=tmp_path,
            input=stdin,
            capture_output=True,
            timeout=900,
        )
        done.stderr = done.stderr.decode(errors="replace")
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.fixture
def fails(sh):
    """Run a command that must fail as Kaldi's do, and return its one ERROR line."""

    def run(command, status=255):
        lines = [line for line in sh(command, status).stderr.splitlines() if line[:5] == "ERROR"]
        assert len(lines) == 1, lines
        return lines[0]

    return run
