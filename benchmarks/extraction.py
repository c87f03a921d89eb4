"""Time compute-embeddings beside its network alone, on simulated audio."""

import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
import soundfile

from benchmarks.audio import simulated_speech
from benchmarks.timing import Cost, Row, time_command
from kaldi_mplda.kaldi.tables import read_floats
from kaldi_mplda.parallel import thread_count

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
NETWORK = CACHE / "kaldi_mplda/campplus.onnx"


def rows(workdir: Path) -> Iterator[Row]:
    if not NETWORK.exists():
        raise SystemExit("the real network is not built; run tools/build_network.sh")
    (folder := workdir / "extraction").mkdir(parents=True, exist_ok=True)
    for name, seconds, rate in (
        ("16.wav", 5, 16000),
        ("44.flac", 5, 44100),
        ("long.wav", 60, 16000),
    ):
        speech = simulated_speech(seconds, rate)
        speech += np.random.default_rng(0).normal(0, 0.003, len(speech))
        soundfile.write(folder / name, np.tile(speech, 30 if seconds == 60 else 1), rate)
    for work, file, count, options in (
        ("1 h of 5 s WAV files at 16 kHz", "16.wav", 720, ""),
        ("1 h of 5 s FLAC files at 44.1 kHz", "44.flac", 720, ""),
        ("One vector for a 30 min file", "long.wav", 1, ""),
        ("Windows of a 30 min file", "long.wav", 1, "--write-segments=segments"),
    ):
        (folder / "wav.scp").write_text("".join(f"u{key} {file}\n" for key in range(count)))
        command = (
            f"compute-embeddings {options} --write-utt2snr=ark,t:utt2snr "
            f"--write-utt2dur=ark,t:utt2dur '{NETWORK}' scp:wav.scp ark:xvector.ark"
        )
        ours = time_command(command, folder, repeats=3)
        durations = list(read_floats(f"ark:{folder}/utt2dur").values())
        alone = _network_alone([60.0] * 30 if durations == [1800] else durations)
        yield Row(work, ours, "CAM++ alone, on ready features", alone, 1 / 1.15)


def _network_alone(durations: list[float]) -> Cost:
    """Load the network and run it on each input in turn, with one input on each core."""
    import onnxruntime

    features = np.random.default_rng(0).normal(size=(1, 6000, 80)).astype(np.float32)
    options, times = onnxruntime.SessionOptions(), []
    options.intra_op_num_threads = 1
    inputs = [{"feature": features[:, : round(100 * seconds) - 2]} for seconds in durations]
    for _ in range(3):
        start = time.perf_counter()
        session = onnxruntime.InferenceSession(str(NETWORK), options)
        with ThreadPoolExecutor(thread_count()) as pool:
            list(pool.map(session.run, [None] * len(inputs), inputs))
        times.append(time.perf_counter() - start)
    return Cost(median(times))
