"""The commands and examples that the docs show run as printed, and their links lead somewhere."""

import re
import sys

import pytest

from tests.conftest import ROOT
from tests.corpus import write_corpus

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("egs/*/README.md")])


def code(page, language):
    return "\n".join(
        re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)
    )


def test_the_commands_page(sh, tmp_path):
    write_corpus(tmp_path)
    assert b"components (K)" in sh(code("docs/commands.md", "sh")).stdout
    assert all(
        (tmp_path / name).stat().st_size for name in ("llrs", "dense.scp", "plda", "snr.png")
    )


def test_the_python_page(sh, tmp_path):
    sh(f"{sys.executable} -W error -", stdin=code("docs/python.md", "python").encode())
    assert (tmp_path / "calibration").exists()


def test_the_recipe_change_in_the_readme(sh, tmp_path):
    write_corpus(tmp_path)
    sh("awk 'NR % 2 {original = $1} {print $1, original}' train/utt2spk > train/utt2uniq")
    lines = code("README.md", "diff").splitlines()
    added = "\n".join(line[1:] for line in lines if line[0] == "+" and "compute-snr" not in line)
    assert "Processed" in sh(added).stderr


def test_in_the_demo_the_mixture_wins(sh):
    table = sh(f"'{ROOT}/egs/demo/run.sh' demo").stdout.decode()
    one, three = (float(re.search(rf"K={k} +([\d.]+)", table)[1]) for k in (1, 3))
    assert three < one


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
