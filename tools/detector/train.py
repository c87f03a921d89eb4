"""Train the speech detector of compute-snr, and write its weights.

    pip install jax optax
    apt-get install espeak-ng sonic-pi-samples asterisk-core-sounds-{it,ru}-wav
    python -m tools.detector.train SPEECH_DIR NOISE_DIR /usr/share kaldi_mplda/audio/network.npy

SPEECH_DIR has LibriSpeech's layout, and NOISE_DIR holds the four `NOISES` as FLAC files. It takes
about half an hour on one core, and 4 GB. Every draw is seeded. docs/snr.md credits the data.
"""

import argparse
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
import soundfile
from numpy.random import Generator
from scipy import ndimage, signal
from tqdm import trange

from kaldi_mplda.arrays import Floats
from kaldi_mplda.audio import active_level, g712_filter, network
from kaldi_mplda.audio.g712 import RATE, STEP, frame_powers
from tools.detector import sounds, voices

NOISES = ("city", "fireplace", "rain", "wind")  # the others are kept for measuring
BATCH, BATCH_STEPS = 16, (48, 128, 128, 250)
WIDE, NARROW, LAYERS = 64, 32, len(network.DILATIONS)
SHAPES = {
    "shapes": (network.BINS.stop - network.BINS.start, WIDE),
    "levels": (2 * network.STEP_FRAMES, WIDE),
    "halves": (2 * WIDE, WIDE),
    "first_bias": (WIDE,),
    "mix": (WIDE, NARROW),
    "layers": (LAYERS, 3 * NARROW, NARROW),
    "biases": (LAYERS, NARROW),
    "summary": (3 * NARROW, NARROW),
    "output": (NARROW,),
    "output_bias": (1,),
}


def load(paths: Iterable[Path], unwanted: str = "^$") -> list[Floats]:
    found = (
        soundfile.read(p, always_2d=True) for p in sorted(paths) if not re.search(unwanted, p.name)
    )
    return [signal.resample_poly(samples[:, 0], RATE, rate) for samples, rate in found]


def make_tracks(
    rng: Generator, speech_dir: Path, noise_dir: Path, share_dir: Path, count: int
) -> list[list[Floats]]:
    """Voices at an active level of 1 and noises at an RMS level of 1, in the telephone band."""
    readers = [load(folder.glob("*/*.flac")) for folder in sorted(speech_dir.iterdir())]
    announcers = [
        [x for x in load(folder.glob("*.wav"), "tone|beep|monkey") if len(x) > 2 * RATE]
        for folder in sorted(share_dir.glob("asterisk/sounds/[ir][tu]_*"))
    ]
    groups = [readers, announcers, list(voices.synthesised(rng, 60))]
    samples = load(share_dir.glob("sonic-pi/samples/*.flac"), "vox|choir|burp|robot")
    recordings = load(noise_dir / f"{name}.flac" for name in NOISES)
    recordings += [each for each in samples if len(each) > 5 * RATE][::4]

    def band(track: Floats) -> Floats:
        return g712_filter(track / (np.abs(track).max() + 1e-9), RATE)

    def voice() -> Floats:
        group = groups[rng.choice(3, p=[0.77, 0.17, 0.06])]
        track = band(voices.voice_track(rng, group[rng.integers(len(group))]))
        level = active_level(track, RATE)
        return track * 10 ** (-level.active / 20) if level.activity > 0.08 else voice()

    def noise() -> Floats:
        if rng.random() < 0.1:
            return sounds.unit(band(voices.crowd_track(rng, readers + announcers)))
        return sounds.unit(band(sounds.noise_track(rng, recordings, samples)))

    return [[make().astype(np.float16) for _ in trange(count)] for make in (voice, noise)]


def example(
    rng: Generator, voice_tracks: list[Floats], noise_tracks: list[Floats], steps: int
) -> tuple[Any, ...]:
    """A new mixture: the network's inputs, which steps are speech, and what a mistake costs."""

    def crop(tracks: list[Floats]) -> Floats:
        track = tracks[rng.integers(len(tracks))]
        start = rng.integers(len(track) - steps * STEP + 1)
        return track[start : start + steps * STEP].astype(np.float32)

    def by_step(frames: Floats) -> Floats:
        return frames.reshape(steps, -1).mean(axis=1)

    voice, noise = crop(voice_tracks), crop(noise_tracks)
    if rng.random() < 0.2:
        noise += np.float32(sounds.spread(rng, 0.03, 1)) * crop(noise_tracks)
    ranges = [(-4, 18), (15, 32), (30, 70), (200, 200)]
    snr = rng.uniform(*ranges[rng.choice(4, p=[0.6, 0.2, 0.11, 0.09])])
    noise *= np.float32(10 ** (-snr / 20) / np.sqrt(np.maximum(noise @ noise / len(noise), 0.2)))
    size = np.float32(sounds.spread(rng, 0.005, 0.2))
    band = (voice + noise) * size
    powers, own, added = frame_powers(band), frame_powers(voice), noise @ noise / len(noise)

    # Speech is within 25 dB of the active level, or weaker but clear of the noise, and 0.1 s more.
    brief = np.convolve(own, np.full(3, 1 / 3), "same")
    floor = np.sort(brief)[len(brief) // 10]
    threshold = min(10**-2.5, max(added, floor**0.72, 1e-5))
    is_speech = by_step(ndimage.maximum_filter1d(brief > threshold, 21)) > 0.4
    # A mistake costs as much as it would move the noise level.
    level = added + max(floor, 1e-5)
    missed_speech = 0.5 + 1.5 * np.log1p(by_step(own) / level)
    missed_noise = 0.5 + np.minimum(by_step(powers) / size**2 / level, 8) * (
        0.7 if snr < 32 else 0.1
    )
    costs = np.where(is_speech, missed_speech, missed_noise)
    features = network.level_features(powers.reshape(steps, -1))
    return network.spectral_shapes(band, powers), *features, is_speech, costs


def loss(weights: Any, shapes: Any, levels: Any, halves: Any, is_speech: Any, costs: Any) -> Any:
    def judge(shapes: Any, levels: Any, halves: Any) -> Any:
        return network.log_odds(weights, shapes @ weights["shapes"], levels, halves, jax.numpy)

    odds = jax.vmap(judge)(shapes, levels, halves)
    return (costs * optax.sigmoid_binary_cross_entropy(odds, is_speech)).mean()


def train(rng: Generator, tracks: list[list[Floats]], updates: int) -> dict[str, Any]:
    weights = {name: np.zeros(shape, np.float32) for name, shape in SHAPES.items()}
    for name in ("shapes", "levels", "halves", "mix", "layers", "summary"):
        weights[name] += rng.normal(0, 0.5 / np.sqrt(SHAPES[name][-2]), SHAPES[name])
    schedule = optax.warmup_cosine_decay_schedule(0, 3e-3, updates // 200, updates, 1e-5)
    optimiser = optax.chain(optax.clip_by_global_norm(1), optax.adamw(schedule, weight_decay=0.03))

    def update(weights: Any, state: Any, batch: Any) -> Any:
        changes, state = optimiser.update(jax.grad(loss)(weights, *batch), state, weights)
        return optax.apply_updates(weights, changes), state

    compiled, state = jax.jit(update), optimiser.init(weights)
    for index in trange(updates):
        steps = BATCH_STEPS[index % len(BATCH_STEPS)]
        examples = [example(rng, tracks[0], tracks[1], steps) for _ in range(BATCH)]
        batch = [np.array(column, np.float32) for column in zip(*examples, strict=True)]
        weights, state = compiled(weights, state, batch)
    return weights


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    for name in ("speech_dir", "noise_dir", "share_dir", "weights"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--tracks", type=int, default=12_000, help="of voice, and of noise")
    parser.add_argument("--updates", type=int, default=100_000)
    options, rng = parser.parse_args(), np.random.default_rng(0)
    folders = options.speech_dir, options.noise_dir, options.share_dir
    weights = train(rng, make_tracks(rng, *folders, options.tracks), options.updates)
    layout = [(name, "<f2", shape) for name, shape in SHAPES.items()]
    np.save(options.weights, np.array(tuple(np.asarray(weights[name]) for name in SHAPES), layout))


if __name__ == "__main__":
    main()
