"""The model file, ours or Kaldi's `<Plda>`. docs/formats.md gives the layout."""

from collections.abc import Sequence

import numpy as np

from kaldi_mplda.arrays import Floats
from kaldi_mplda.errors import InputError, naming, quoted
from kaldi_mplda.kaldi.envelope import begin_file, checked, open_file, read_array, read_version
from kaldi_mplda.kaldi.objects import Reader, Writer
from kaldi_mplda.kaldi.preprocessing_file import read_preprocessing, write_preprocessing
from kaldi_mplda.kaldi.streams import display_name
from kaldi_mplda.limits import MAX_FACTORS, check_components, check_dimension
from kaldi_mplda.model.gate import Gate
from kaldi_mplda.model.hard_decision import checked_thresholds
from kaldi_mplda.model.kaldi_plda import KaldiPlda, as_kaldi
from kaldi_mplda.model.mixture import Mixture
from kaldi_mplda.model.system import System
from kaldi_mplda.recipe import CHOICES

VERSION = 1


def read_model(rxfilename: str) -> System:
    reader, token = open_file(rxfilename)
    with naming(display_name(rxfilename)):
        if token == b"<Plda>":
            return _read_plda(reader).to_system()
        if token == b"<MixturePlda>":
            return _read_system(reader)
        raise InputError(
            f"not a model: it starts with {quoted(token)}, not <MixturePlda> or <Plda>. "
            "Check the order of the arguments"
        )


def model_bytes(system: System, binary: bool) -> bytes:
    """A model that came from Kaldi stays a `<Plda>`."""
    if system.from_kaldi:
        return plda_bytes(as_kaldi(system), binary)
    chain, gate, mixture = system.preprocessing, system.gate, system.mixture
    writer = begin_file("<MixturePlda>", VERSION, binary)
    writer.field("<Alignment>", system.alignment)
    writer.field("<Pooling>", system.pooling)
    writer.field("<TrainedWith>", list(system.recipe))
    writer.field("<TrainingRanges>", system.ranges)
    write_preprocessing(writer, chain)
    writer.field("<GateWeights>", gate.weights)
    writer.field("<GateMeans>", gate.means)
    writer.field("<GateStds>", gate.stds)
    for k in range(len(mixture)):
        writer.field("<Mean>", mixture.means[k])
        writer.field("<Loadings>", mixture.loadings[k])
        writer.field("<Residual>", mixture.residuals[k])
    if system.thresholds is not None:
        writer.field("<Thresholds>", system.thresholds)
        for cohort in system.level_cohorts:
            writer.field("<Cohort>", cohort)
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


def _read_plda(reader: Reader) -> KaldiPlda:
    mean = checked(reader.vector(), "the mean", (None,))
    check_dimension(len(mean))
    transform = checked(reader.matrix(), "the transform", (len(mean), len(mean)))
    psi = checked(reader.vector(), "psi", (len(mean),))
    reader.field("</Plda>")
    if psi.min() < 0:
        raise InputError("psi holds a negative variance")
    return KaldiPlda(mean, transform, psi)


def _read_system(reader: Reader) -> System:
    read_version(reader, VERSION)
    alignment = _choice(reader, "<Alignment>", CHOICES["alignment"])
    pooling = _choice(reader, "<Pooling>", CHOICES["pooling"])
    recipe = tuple(reader.field("<TrainedWith>").tokens())
    ranges = read_array(reader, "<TrainingRanges>", 2, 2)
    chain = read_preprocessing(reader)
    gate = _read_gate(reader)
    dimension = len(chain.first if chain.second is None else chain.second)
    mixture = _read_mixture(reader, len(gate.weights), dimension)
    thresholds, cohorts = None, []
    if alignment == "hard":
        thresholds = checked_thresholds(reader.field("<Thresholds>").vector(), len(mixture))
        cohorts = [read_array(reader, "<Cohort>", None, len(chain.centre)) for _ in gate.weights]
    reader.field("</MixturePlda>")
    return System(
        chain, mixture, gate, alignment, pooling, ranges, thresholds, tuple(cohorts), recipe
    )


def _read_gate(reader: Reader) -> Gate:
    weights = read_array(reader, "<GateWeights>", None)
    check_components(len(weights))
    means, stds = (read_array(reader, name, len(weights)) for name in ("<GateMeans>", "<GateStds>"))
    if weights.min() <= 0 or stds.min() < 1e-6 or (np.diff(means) < 0).any():
        raise InputError("the gate needs positive weights and spreads, and rising means")
    return Gate(weights, means, stds)


def _read_mixture(reader: Reader, size: int, dimension: int) -> Mixture:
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
        try:
            np.linalg.cholesky(residuals[k])
        except np.linalg.LinAlgError:
            raise InputError(
                f"the residual of component {k + 1} is not positive definite"
            ) from None
    return Mixture(np.array(means), np.array(loadings), np.array(residuals))


def _choice(reader: Reader, token: str, choices: Sequence[str]) -> str:
    if (value := reader.field(token).token()) not in choices:
        raise InputError(f"{token} is {quoted(value)}, not one of {', '.join(choices)}")
    return value
