"""The part of a model file that holds the preprocessing."""

from kaldi_mplda.errors import InputError
from kaldi_mplda.kaldi.envelope import read_array
from kaldi_mplda.kaldi.objects import Reader, Writer
from kaldi_mplda.limits import check_dimension
from kaldi_mplda.model.local_whitening import LocalWhitening
from kaldi_mplda.model.preprocessing import Preprocessing
from kaldi_mplda.model.refinements import Crowding, LocalCentring, Warp

_OPTIONAL = ("warp", "local", "bend", "crowding", "second")


def write_preprocessing(writer: Writer, chain: Preprocessing) -> None:
    writer.field("<Steps>", [name for name in _OPTIONAL if getattr(chain, name) is not None])
    writer.field("<Centre>", chain.centre)
    writer.field("<Transform>", chain.first)
    if chain.warp:
        writer.field("<Power>", chain.warp.power)
        writer.field("<Origin>", chain.warp.origin)
        writer.field("<Offset>", chain.warp.offset)
    if chain.local:
        writer.field("<ClusterKeys>", chain.local.keys)
        writer.field("<ClusterLogSizes>", chain.local.log_sizes)
        writer.field("<ClusterShifts>", chain.local.shifts)
    if chain.bend:
        writer.field("<BendCentre>", chain.bend.centre)
        writer.field("<BendAxes>", chain.bend.axes)
        writer.field("<BendSlopes>", chain.bend.slopes)
    if chain.crowding:
        writer.field("<Landmarks>", chain.crowding.landmarks)
        writer.field("<LandmarkBiases>", chain.crowding.biases)
        writer.field("<OwnAxes>", chain.crowding.axes)
        writer.field("<OwnCentre>", chain.crowding.centre)
        writer.field("<CrowdingScale>", chain.crowding.scaling)
    if chain.second is not None:
        writer.field("<SecondTransform>", chain.second)


def read_preprocessing(reader: Reader) -> Preprocessing:
    steps = reader.field("<Steps>").tokens()
    if not set(steps) <= set(_OPTIONAL):
        raise InputError(f"<Steps> may name only {', '.join(_OPTIONAL)}")
    centre = read_array(reader, "<Centre>", None)
    check_dimension(len(centre))
    first = read_array(reader, "<Transform>", None, len(centre))
    check_dimension(len(first))
    warp = _read_warp(reader, len(centre)) if "warp" in steps else None
    local = _read_local(reader, len(first)) if "local" in steps else None
    bend = _read_bend(reader, len(first)) if "bend" in steps else None
    crowding = _read_crowding(reader, len(first)) if "crowding" in steps else None
    second = None
    if "second" in steps:
        second = read_array(reader, "<SecondTransform>", None, len(first))
        check_dimension(len(second))
    return Preprocessing(centre, first, True, second, warp, local, bend, crowding)


def _read_warp(reader: Reader, size: int) -> Warp:
    power = read_array(reader, "<Power>", 1)
    if not 0 < power[0] <= 1:
        raise InputError(f"<Power> is {power[0]:g}, but must be above 0 and at most 1")
    return Warp(power, read_array(reader, "<Origin>", size), read_array(reader, "<Offset>", size))


def _read_local(reader: Reader, size: int) -> LocalCentring:
    keys = read_array(reader, "<ClusterKeys>", None, size)
    log_sizes = read_array(reader, "<ClusterLogSizes>", len(keys))
    return LocalCentring(keys, log_sizes, read_array(reader, "<ClusterShifts>", *keys.shape))


def _read_bend(reader: Reader, size: int) -> LocalWhitening:
    centre = read_array(reader, "<BendCentre>", size)
    axes = read_array(reader, "<BendAxes>", None, size)
    return LocalWhitening(centre, axes, read_array(reader, "<BendSlopes>", size, axes.size))


def _read_crowding(reader: Reader, size: int) -> Crowding:
    landmarks = read_array(reader, "<Landmarks>", None, size)
    biases = read_array(reader, "<LandmarkBiases>", len(landmarks))
    axes = read_array(reader, "<OwnAxes>", None, size)
    centre = read_array(reader, "<OwnCentre>", len(axes))
    scaling = read_array(reader, "<CrowdingScale>", 3)
    if len(landmarks) < 2 or scaling[1] <= 0 or not 0 <= scaling[2] <= 1:
        raise InputError("crowding needs 2 landmarks, a positive spread and a strength up to 1")
    return Crowding(landmarks, biases, axes, centre, scaling)
