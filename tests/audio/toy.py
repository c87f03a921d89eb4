"""A toy speaker network, simulated speakers for it, and the slow way to run a network."""

from importlib.util import find_spec

import numpy as np
import soundfile

from benchmarks.audio import simulated_speech
from tests.conftest import require

DIMENSION = 16


def write_network(path, names=("feats", "embs"), shape=("B", "T", 80), seed=0, **metadata):
    """The mean over the frames of one random layer."""
    libraries = ("onnx", "onnxruntime", "kaldi_native_fbank")
    require(all(map(find_spec, libraries)), "the extras 'extract' and 'test' are not installed")
    from onnx import TensorProto, helper, numpy_helper, save

    bands = shape[-1] if isinstance(shape[-1], int) else 80
    weights = np.random.default_rng(seed).normal(0, 0.1, (bands, DIMENSION)).astype(np.float32)
    graph = helper.make_graph(
        [
            helper.make_node("MatMul", [names[0], "weights"], ["sums"]),
            helper.make_node("Relu", ["sums"], ["hidden"]),
            helper.make_node("ReduceMean", ["hidden"], [names[1]], axes=[1], keepdims=0),
        ],
        "toy",
        [helper.make_tensor_value_info(names[0], TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(names[1], TensorProto.FLOAT, [shape[0], DIMENSION])],
        [numpy_helper.from_array(weights, "weights")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    helper.set_model_props(model, metadata)
    save(model, str(path))
    return path


def write_voice(path, speaker, take=0, rate=16000, **options):
    """A simulated speaker's own buzz, at a length and in a hiss that vary from take to take."""
    rng = np.random.default_rng([speaker, take])
    speech = simulated_speech(rng.uniform(2.5, 3.5), rate, speaker)
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:
        samples = speech + rng.normal(0, rng.uniform(0.001, 0.003), len(speech))
        soundfile.write(file, samples, rate, **{"format": path.suffix[1:].upper()} | options)
    return path


def write_speakers(folder, speakers=range(12), takes=4, name="s{}/{}.wav"):
    return [write_voice(folder / name.format(s, t), s, t) for s in speakers for t in range(takes)]


def slow_features(samples, window, scale, rate=16000):
    """The library's own frame-by-frame filter bank, as the toolkits' runtimes call it."""
    import kaldi_native_fbank as knf

    options = knf.FbankOptions()
    options.frame_opts.dither, options.frame_opts.window_type = 0, window
    options.frame_opts.samp_freq, options.mel_opts.num_bins = rate, 80
    bank = knf.OnlineFbank(options)
    bank.accept_waveform(rate, (scale * samples).tolist())
    frames = np.array([bank.get_frame(i) for i in range(bank.num_frames_ready)])
    return frames - frames.mean(axis=0)


def slow_vector(path, samples, *convention):
    import onnxruntime

    session = onnxruntime.InferenceSession(str(path))
    features = slow_features(samples, *convention)[None]
    return session.run(None, {session.get_inputs()[0].name: features})[0][0]
