"""The model file, ours or Kaldi's `<Plda>`. docs/model-files.md gives the layout."""

from dataclasses import fields, replace
from math import prod
from typing import Any

import numpy as np

from kaldi_mplda.arrays import Floats
from kaldi_mplda.errors import InputError
from kaldi_mplda.formats.envelope import (
    begin_file,
    checked,
    read_array,
    read_choice,
    read_version,
)
from kaldi_mplda.kaldi.objects import Reader, Writer
from kaldi_mplda.limits import MAX_FACTORS, check_components, check_dimension
from kaldi_mplda.linalg import is_positive_definite
from kaldi_mplda.model.backend import (
    Backend,
    HardDecision,
    KaldiBackend,
    MixtureBackend,
    checked_thresholds,
)
from kaldi_mplda.model.gate import Gate
from kaldi_mplda.model.kaldi_plda import KaldiPlda, as_kaldi
from kaldi_mplda.model.mixture import FullMixture, SharedMixture
from kaldi_mplda.model.preprocessing import STEPS, Preprocessing
from kaldi_mplda.model.quality import N_FEATURES, QualityModel, StoredCalibration
from kaldi_mplda.model.steps import Step
from kaldi_mplda.settings import ALIGNMENTS, COVARIANCES, POOLINGS, as_options, from_options

VERSION = 3
_KINDS = {kind.name: kind for kind in STEPS}
# Version 1 always has three steps, which it writes first, and lists the others by these names.
_VERSION_1_STEPS = {
    "warp": "power",
    "local": "local-centring",
    "bend": "local-whitening",
    "crowding": "crowding",
    "second": "lda",
}


def model_bytes(backend: Backend, binary: bool) -> bytes:
    """A model that came from Kaldi stays a `<Plda>`."""
    if isinstance(backend := backend.trained("to save"), KaldiBackend):
        return plda_bytes(as_kaldi(backend), binary)
    gate, mixture = backend.gate, backend.mixture
    writer = begin_file("<MixturePlda>", VERSION, binary)
    writer.field("<Alignment>", backend.alignment)
    writer.field("<Pooling>", backend.pooling)
    writer.field("<TrainedWith>", list(as_options(backend.settings)))
    writer.field("<TrainingRanges>", backend.ranges)
    writer.field("<Steps>", [step.name for step in backend.preprocessing])
    for step in backend.preprocessing:
        _write_arrays(writer, step)
    writer.field("<GateWeights>", gate.weights)
    writer.field("<GateMeans>", gate.means)
    writer.field("<GateStds>", gate.stds)
    writer.field("<Covariance>", "shared" if isinstance(mixture, SharedMixture) else "full")
    if isinstance(mixture, SharedMixture):
        _write_arrays(writer, mixture)
    else:
        for k in range(len(mixture)):
            writer.field("<Mean>", mixture.means[k])
            writer.field("<Loadings>", mixture.loadings[k])
            writer.field("<Residual>", mixture.residuals[k])
    if isinstance(backend, HardDecision):
        writer.field("<Thresholds>", backend.thresholds)
        for cohort in backend.level_cohorts:
            writer.field("<Cohort>", cohort)
    parts = {
        "quality": backend.quality,
        "learned-gate": backend.learned_gate,
        "calibration": backend.calibration,
        "extractor": backend.extractor,
    }
    writer.field("<Parts>", [name for name, part in parts.items() if part])
    for part in filter(None, (backend.quality, backend.calibration)):
        _write_arrays(writer, part)
    if backend.extractor:
        writer.field("<Extractor>", backend.extractor)
    writer.token("</MixturePlda>")
    return bytes(writer.data)


def plda_bytes(plda: KaldiPlda, binary: bool) -> bytes:
    writer = Writer(binary)
    writer.field("<Plda>", plda.mean)
    writer.array(plda.transform)
    writer.array(plda.psi)
    writer.token("</Plda>")
    return bytes(writer.data)


def array_bytes(values: Floats, binary: bool) -> bytes:
    """A file that holds one vector or matrix."""
    writer = Writer(binary)
    writer.array(values)
    return bytes(writer.data)


def _write_arrays(writer: Writer, part: Any) -> None:
    for array in fields(part):
        writer.field(array.metadata["token"], getattr(part, array.name))


def read_plda(reader: Reader) -> KaldiPlda:
    mean = checked(reader.vector(), "the mean", (None,))
    check_dimension(len(mean))
    transform = checked(reader.matrix(), "the transform", (len(mean), len(mean)))
    psi = checked(reader.vector(), "psi", (len(mean),))
    reader.field("</Plda>")
    if psi.min() < 0:
        raise InputError("psi holds a negative variance")
    return KaldiPlda(mean, transform, psi)


def read_backend(reader: Reader) -> Backend:
    version = read_version(reader, VERSION)
    alignment = read_choice(reader, "<Alignment>", ALIGNMENTS)
    pooling = read_choice(reader, "<Pooling>", POOLINGS)
    settings = from_options(reader.field("<TrainedWith>").tokens())
    ranges = read_array(reader, "<TrainingRanges>", 2, 2)
    steps, dimension = _read_steps(reader, version)
    gate = _read_gate(reader)
    shared = version > 2 and read_choice(reader, "<Covariance>", COVARIANCES) == "shared"
    mixture = (_read_shared if shared else _read_full)(reader, len(gate.weights), dimension)
    common = steps, mixture, gate, alignment, pooling, ranges
    backend = MixtureBackend(*common, settings=settings)
    if alignment == "hard":
        thresholds = checked_thresholds(reader.field("<Thresholds>").vector(), len(mixture))
        cohorts = [read_array(reader, "<Cohort>", None, len(steps.centre)) for _ in gate.weights]
        backend = HardDecision(*common, thresholds, tuple(cohorts), settings=settings)
    parts = reader.field("<Parts>").tokens() if version > 1 else []
    if not set(parts) <= {"quality", "learned-gate", "calibration", "extractor"}:
        raise InputError("<Parts> may name only quality, learned-gate, calibration and extractor")
    if "quality" in parts:
        quality = _read_arrays(reader, QualityModel, {"R": len(steps.centre) + 1})
        backend = replace(backend, quality=quality, learned_gate="learned-gate" in parts)
    if "calibration" in parts:
        # A calibration has a row for each feature of quality, or only the first, which is 1.
        stored = _read_arrays(reader, StoredCalibration, {})
        if len(stored.offset) not in (1, N_FEATURES if backend.quality else 1):
            raise InputError(
                f"<Offset> has {len(stored.offset)} rows, which <Parts> does not allow"
            )
        backend = replace(backend, calibration=stored)
    if "extractor" in parts:
        backend = replace(backend, extractor=reader.field("<Extractor>").token())
    reader.field("</MixturePlda>")
    return backend


def _read_steps(reader: Reader, version: int) -> tuple[Preprocessing, int]:
    """The preprocessing, and the dimension that it ends with."""
    names, known = reader.field("<Steps>").tokens(), _VERSION_1_STEPS if version == 1 else _KINDS
    if not set(names) <= set(known) or len(names) > 100:
        raise InputError(f"<Steps> may name only {', '.join(known)}")
    if version == 1:
        listed = [new for old, new in _VERSION_1_STEPS.items() if old in names]
        names = ["centring", "whitening", "length-normalisation", *listed]
    if names[:1] != ["centring"]:
        raise InputError("<Steps> has to start with centring")
    steps, sizes = list[Step](), dict[str, int]()
    for name in names:
        if version == 1 and name == "power":  # It comes before the whitening.
            steps.insert(
                1, _read_arrays(reader, _KINDS[name], {"D": len(steps[0].arrays()["centre"])})
            )
            continue
        steps.append(_read_arrays(reader, _KINDS[name], sizes))
        with np.errstate(all="ignore"):
            sizes = {"D": steps[-1](np.ones((1, sizes["D"]))).shape[1]}
        check_dimension(sizes["D"])
    return Preprocessing(tuple(steps)), sizes["D"]


def _read_arrays(reader: Reader, kind: Any, sizes: dict[str, int]) -> Any:
    """`sizes` has the letters of `stored` that are known so far, and gets the others."""
    arrays = []
    for array in fields(kind):
        words = array.metadata["shape"]
        shape = [int(w) if w.isdigit() else prod(sizes.get(c, 0) for c in w) or None for w in words]
        arrays.append(read_array(reader, array.metadata["token"], *shape))
        sizes.update(zip(words, arrays[-1].shape, strict=True))
    return kind(*arrays)


def _read_gate(reader: Reader) -> Gate:
    weights = read_array(reader, "<GateWeights>", None)
    check_components(len(weights))
    means, stds = (read_array(reader, name, len(weights)) for name in ("<GateMeans>", "<GateStds>"))
    if weights.min() <= 0 or stds.min() < 1e-6 or (np.diff(means) < 0).any():
        raise InputError("the gate needs positive weights and spreads, and rising means")
    return Gate(weights, means, stds)


def _read_shared(reader: Reader, size: int, dimension: int) -> SharedMixture:
    mixture = _read_arrays(reader, SharedMixture, {"K": size, "D": dimension})
    if mixture.residuals.min() <= 0:
        raise InputError("<Residuals> holds a variance that is not positive")
    return mixture


def _read_full(reader: Reader, size: int, dimension: int) -> FullMixture:
    means, residuals = [], []
    loadings: list[Floats] = []
    for k in range(size):
        means.append(read_array(reader, "<Mean>", dimension))
        loadings.append(
            read_array(reader, "<Loadings>", dimension, loadings[0].shape[1] if k else None)
        )
        residuals.append(read_array(reader, "<Residual>", dimension, dimension))
        if loadings[k].shape[1] > MAX_FACTORS:
            raise InputError(f"there are more speaker factors than the limit, {MAX_FACTORS}")
        if not is_positive_definite(residuals[k]):
            raise InputError(f"the residual of component {k + 1} is not positive definite")
    return FullMixture(np.array(means), np.array(loadings), np.array(residuals))
