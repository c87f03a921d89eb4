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


def run_python(sh, page, before=""):
    sh(f"{sys.executable} -W error -", stdin=(before + code(page, "python")).encode())


def test_the_python_page(sh, tmp_path):
    run_python(sh, "docs/python.md")
    assert (tmp_path / "calibration").exists()


def test_the_walk_through_and_the_pages_that_use_its_model(sh, tmp_path):
    write_corpus(tmp_path)
    sh(code("docs/walk-through.md", "sh"))
    scores, decisions = (
        (tmp_path / name).read_text().split()[2::3] for name in ("scores", "decisions")
    )
    assert decisions == ["accept" if float(score) >= 2.2 else "reject" for score in scores]
    assert "accept" in decisions
    sh("awk '{print $1, \"call\", NR * 0.75, NR * 0.75 + 1.5}' test/utt2spk > segments")
    for page in ("docs/adaptation.md", "docs/identification.md", "docs/diarization.md"):
        sh(code(page, "sh"))
        run_python(sh, page)
    models = "mplda.adapted", "mplda.pooled", "mplda.own", "pyannote/plda.npz"
    made = *models, "matches", "rttm", "gallery/spk2utt"
    assert all((tmp_path / name).stat().st_size for name in made)


def test_the_page_for_other_toolkits(sh, tmp_path):
    write_corpus(tmp_path)
    sh("cp train/utt2spk .; cp train/ivector.ark train.ark")
    sh("cat enroll/ivector.ark test/ivector.ark > test.ark")
    sh("awk '{print ($3 == \"target\"), $1, $2}' trials > voxceleb; mv voxceleb trials")
    held = "{key: value[None, None] for key, value in kaldiio.load_ark(f'{name}.ark')}"
    run_python(
        sh,
        "docs/other-toolkits.md",
        f"import kaldiio\nsets = {{name: {held} for name in ('train', 'test')}}\n",
    )
    table = sh(code("docs/other-toolkits.md", "sh")).stdout.decode()
    cosine, ours = (float(re.search(rf"{name} +([\d.]+)", table)[1]) for name in ("cosine", "ours"))
    assert ours < cosine
    assert (tmp_path / "fused").stat().st_size


def test_the_api_reference_is_up_to_date(sh):
    made = sh(f"{sys.executable} '{ROOT}/tools/api_reference.py'").stdout
    assert made == (ROOT / "docs/api.md").read_bytes(), "run tools/api_reference.py"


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
    one, three = (
        re.search("trained with: (.*)", sh(f"ivector-mplda-info demo/mplda{k}").stdout.decode())[1]
        for k in (1, 3)
    )
    assert one.replace("--num-components=1", "--num-components=3") == three


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
