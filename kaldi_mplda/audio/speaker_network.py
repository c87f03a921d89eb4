"""A user's ONNX speaker network, with the features that its toolkit gives it."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from kaldi_mplda.arrays import Floats
from kaldi_mplda.audio.filter_bank import BANDS, CONVENTIONS, Convention, FilterBank
from kaldi_mplda.audio.samples import FULL_SCALE
from kaldi_mplda.errors import InputError, naming, quoted

_TOOLKIT_OF_NAMES = {("feats", "embs"): "wespeaker", ("feature", "embedding"): "3d-speaker"}
_FULL_SCALES = {"0": FULL_SCALE, "1": 1}  # These are the values of `normalize_samples`.
_RATES = ("8000", "16000")


class SpeakerNetwork:
    """Any number of threads may call it, and each call keeps to one core.

    Attributes:
        identity: tells this network and its features from all others.
        rate: the sample rate that it takes, in Hz.
        dimension: that of its vectors.
        takes_batches: whether one call may hold several signals.
    """

    def __init__(self, path: str, convention: str | None) -> None:
        if not (find_spec("onnxruntime") and find_spec("kaldi_native_fbank")):
            raise InputError(
                "running an extractor needs the extra 'extract': pip install '.[extract]' in a "
                "checkout of kaldi_mplda, or pip install onnxruntime kaldi-native-fbank"
            )
        with naming(path):
            weights, self._session = _digest(path), _load(path)
            self._input, outputs = _features_input(self._session), self._session.get_outputs()
            metadata = self._session.get_modelmeta().custom_metadata_map
            toolkit = convention or _toolkit(metadata, self._input.name, outputs[0].name)
            features = _convention(toolkit, metadata)
            self._filter_bank, self.rate = FilterBank(features), features.rate
            self.takes_batches = not isinstance(self._input.shape[0], int)
            hiss = np.random.default_rng(0).normal(0, 0.1, self.rate).astype(np.float32)
            self.dimension = self([hiss]).shape[1]  # This also shows that the network runs.
        self.identity = f"{toolkit}-{weights}"

    def __call__(self, signals: Sequence[Floats]) -> Floats:
        """A vector for each of some float32 signals of one length: (signals, D)."""
        features = np.stack([self._filter_bank(signal) for signal in signals])
        try:
            (vectors,) = self._session.run(None, {self._input.name: features})
        except Exception as error:  # The errors of onnxruntime have no base class of their own.
            raise InputError(f"the network fails on {features.shape[1]} frames: {error}") from None
        if vectors.shape[0] != len(signals) or vectors.size != len(signals) * vectors.shape[-1]:
            raise InputError(f"the network gives shape {vectors.shape}, and not (batch, D)")
        return vectors.reshape(len(signals), -1).astype(np.float32)


def _digest(path: str) -> str:
    """A short hash of the file, and of the one beside it in which exporters may put the weights."""
    state = hashlib.sha256()
    try:
        for name in [path, *filter(os.path.isfile, [f"{path}.data", f"{path}_data"])]:
            with open(name, "rb") as file:
                while block := file.read(1 << 20):
                    state.update(block)
    except OSError as error:
        raise InputError(f"cannot read the extractor: {error.strerror}") from None
    return state.hexdigest()[:16]


def _load(path: str) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Our threads take a signal each, which is more efficient.
    options.enable_mem_pattern = False  # A plan would be kept for every length of signal.
    options.log_severity_level = 4  # Its errors reach us as exceptions.
    try:
        return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except Exception as error:
        raise InputError(
            f"this is no ONNX network that can be loaded; a checkpoint has to be exported with its "
            f"toolkit first ({error})"
        ) from None


def _features_input(session: Any) -> Any:
    """The network's one input, which has to take any number of frames."""
    inputs, n_outputs = session.get_inputs(), len(session.get_outputs())
    shapes = [[size if isinstance(size, int) else None for size in each.shape] for each in inputs]
    if n_outputs != 1 or [shape[1:] for shape in shapes] not in ([[None, BANDS]], [[None, None]]):
        found = " and ".join(f"{each.name} {each.shape}" for each in inputs)
        raise InputError(
            f"it takes {found} and has {n_outputs} outputs, but --convention covers networks "
            f"from (batch, frames, {BANDS}) to one (batch, D), as WeSpeaker and 3D-Speaker export "
            "them. Extract with its own toolkit, and give those vectors to ivector-mplda-train"
        )
    return inputs[0]


def _toolkit(metadata: dict[str, str], *names: str) -> str:
    """sherpa-onnx names the toolkit in the metadata. The toolkits' exports have fixed names."""
    framework = metadata.get("framework")
    toolkit = framework.lower() if framework else _TOOLKIT_OF_NAMES.get((names[0], names[1]))
    normalisation = metadata.get("feature_normalize_type") or "global-mean"
    if toolkit in CONVENTIONS and normalisation == "global-mean":
        return toolkit
    if toolkit in CONVENTIONS:
        problem = f"its feature_normalize_type, {quoted(normalisation)}, is not supported"
    elif framework:
        problem = f"the features of its framework, {quoted(framework)}, are not supported"
    else:
        problem = f"its input and output, {names}, do not tell which features it takes"
    choices = " or ".join(f"--convention={name}" for name in CONVENTIONS)
    raise InputError(f"{problem}; if it takes that toolkit's own, give {choices}")


def _convention(toolkit: str, metadata: dict[str, str]) -> Convention:
    if toolkit not in CONVENTIONS:
        raise InputError(f"the convention is {' or '.join(CONVENTIONS)}, not {quoted(toolkit)}")
    convention = CONVENTIONS[toolkit]
    for name, allowed in {"sample_rate": _RATES, "normalize_samples": _FULL_SCALES}.items():
        if name in metadata and metadata[name] not in allowed:
            raise InputError(f"its {name} is {quoted(metadata[name])}, not {' or '.join(allowed)}")
    full_scale = _FULL_SCALES.get(metadata.get("normalize_samples", ""), convention.full_scale)
    rate = int(metadata.get("sample_rate", convention.rate))
    return replace(convention, full_scale=full_scale, rate=rate)
