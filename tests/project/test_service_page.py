"""The manual's page on running a service works from its first example to its last."""

import sys

from tests.project.test_docs import code

PAGE = "docs/identification.md"
FILES_FOR_THE_COMMANDS = """
from pathlib import Path
new_model.save("mplda")
strangers.write(Path("strangers"))
people.write(Path("test"))
people.write(Path("enroll"))
print(threshold)
"""


def test_the_service_runs_from_enrolment_to_a_new_model_and_the_commands(sh, tmp_path):
    program = code(PAGE, "python") + FILES_FOR_THE_COMMANDS
    threshold = float(sh(f"{sys.executable} -W error -", stdin=program.encode()).stdout)
    assert "WARNING" not in sh(code(PAGE, "sh") + code(PAGE, "bash")).stderr
    assert (tmp_path / "matches").stat().st_size
    alerts = [line.split() for line in (tmp_path / "alerts").read_text().splitlines()]
    assert {(label, key[:8]) for label, key, _ in alerts} == {
        ("first", "spk00000"),
        ("third", "spk00002"),
    }
    assert min(float(score) for *_, score in alerts) >= threshold
