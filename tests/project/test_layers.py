"""Imports run one way, as docs/architecture.md says."""

import re

from tests.conftest import ROOT

LAYERS = [
    {"cli"},
    {"extraction"},
    {"estimator", "simulation"},
    {"enrollment"},
    {"kaldi", "formats"},
    {"training"},
    {"speakers"},
    {"scoring"},
    {"model", "scores", "audio"},
]


def depth(name):
    return next((i for i, layer in enumerate(LAYERS) if name in layer), len(LAYERS))


def _running(file):
    """The source without the imports that only annotations need."""
    return re.sub(r"if TYPE_CHECKING:\n(    .*\n|\n)+", "", file.read_text("utf-8"))


def test_no_module_imports_from_a_layer_above_or_beside_it():
    package, checked = ROOT / "kaldi_mplda", 0
    for file in set(package.rglob("*.py")) - {package / "__init__.py"}:
        own = file.relative_to(package).parts[0].removesuffix(".py")
        for other in re.findall(r"(?:from|import) kaldi_mplda\.(\w+)", _running(file)):
            beside = other == own or {own, other} == {"kaldi", "formats"}
            assert beside or depth(other) > depth(own) or depth(other) == len(LAYERS), file
            checked += 1
    assert checked > 100
