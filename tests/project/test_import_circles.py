"""No module of the package imports itself by way of others.

Imports inside functions and under `TYPE_CHECKING` count. Python allows a circle of those, but
a reader then cannot understand any of its files without the rest.
"""

import ast
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "kaldi_mplda"


def import_graph(package):
    """For each module under the folder `package`, the modules there that it imports."""
    paths = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts): path
        for path in package.rglob("*.py")
    }
    modules = {name.removesuffix(".__init__") for name in paths}
    graph = {}
    for name, path in paths.items():
        imported = set()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                relative = "." * node.level + (node.module or "")
                source = resolve_name(relative, name.rpartition(".")[0])
                for alias in node.names:
                    submodule = f"{source}.{alias.name}"
                    imported.add(submodule if submodule in modules else source)
        graph[name.removesuffix(".__init__")] = imported & modules
    return graph


def find_circle(graph):
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return []


def test_the_package_has_no_import_circle():
    graph = import_graph(PACKAGE)
    assert "kaldi_mplda.linalg" in graph["kaldi_mplda.model.mixture"]
    # The top module only lists the public names, and loads each one when it is first used.
    del graph["kaldi_mplda"]
    assert find_circle(graph) == []


@pytest.mark.parametrize(
    "source",
    [
        "import sample.first",
        "from sample import first",
        "from .first import name",
        "if TYPE_CHECKING:\n    from sample.first import name",
        "def late():\n    from . import first",
    ],
)
def test_a_circle_is_found_however_its_import_is_written(tmp_path, source):
    package = tmp_path / "sample"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "first.py").write_text("import sample.second")
    (package / "second.py").write_text(source)
    assert set(find_circle(import_graph(package))) == {"sample.first", "sample.second"}
