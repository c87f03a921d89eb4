"""Print docs/api.md, which is made from the docstrings of the public names."""

import importlib
import inspect
import re
import sys
from collections.abc import Iterator
from typing import Any

import kaldi_mplda
import kaldi_mplda.audio

MODULES = {
    "kaldi_mplda": [
        "MixturePlda",
        *(name for name in kaldi_mplda.__all__ if name != "MixturePlda"),
    ],
    "kaldi_mplda.audio": kaldi_mplda.audio.__all__,
    "kaldi_mplda.extraction.from_audio": ["from_audio"],
    "kaldi_mplda.scores.metrics": ["compute_metrics", "operating_points"],
    "kaldi_mplda.scores.comparison": ["compare_systems"],
    "kaldi_mplda.scores.identification": ["evaluate_identification"],
    "kaldi_mplda.scores.report": ["format_table", "format_csv"],
    "kaldi_mplda.scores.plots": ["plot_det", "plot_eer_by_snr", "plot_identification"],
    "kaldi_mplda.kaldi.score_files": ["LabelledTrials", "ScoredTrials", "TrialList"],
    "kaldi_mplda.kaldi.vectors": ["read_vectors", "open_vectors"],
    "kaldi_mplda.kaldi.tables": ["read_floats"],
    "kaldi_mplda.simulation": ["Simulator"],
}
INTERNAL = {"backend", "from_backend", "with_columns", "check_snr", "joined", "view", "embed_spans"}


def call(name: str, thing: Any) -> str:
    """The name with its parameters and their defaults."""
    if isinstance(thing, property) or (inspect.isclass(thing) and "__init__" not in vars(thing)):
        return name
    signature = inspect.signature(thing)
    bare = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    return f"{name}{inspect.Signature(bare)}".replace("<factory>", "...")


def markdown(doc: str) -> str:
    """Sections such as "Args:" become lists."""
    doc = re.sub(r"\n {8}(?=\S)", " ", doc)
    doc = re.sub(r"^ {4}([\w, ]+): ", r"- `\1`: ", doc, flags=re.M)
    doc = re.sub(r"^Returns:\n {4}", "Returns: ", doc, flags=re.M)
    return re.sub(
        r"^(Args|Attributes):\n", lambda m: "Attributes:\n\n" * (m[1] != "Args"), doc, flags=re.M
    )


def entries(name: str, thing: Any, level: int) -> Iterator[str]:
    if not (doc := inspect.getdoc(thing)):
        return
    yield f"{'#' * level} {name}\n\n`{call(name, thing)}`\n\n{markdown(doc)}"
    for own, member in vars(thing).items() if inspect.isclass(thing) else ():
        if (
            own[0] != "_"
            and own not in INTERNAL
            and isinstance(member, property | classmethod | type(call))
        ):
            yield from entries(f"{name}.{own}", getattr(thing, own), level + 1)


def main() -> None:
    parts = [
        "# API reference",
        "Made from the docstrings. [python.md](python.md) is the introduction.",
    ]
    for path, names in MODULES.items():
        module = importlib.import_module(path)
        parts.append(f"## {path}")
        parts += [entry for name in names for entry in entries(name, getattr(module, name), 3)]
    sys.stdout.buffer.write(("\n\n".join(parts) + "\n").encode())


if __name__ == "__main__":
    main()
