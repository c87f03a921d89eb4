"""Compare compute-snr's readings with those that a perfect VAD gives.

    python -m benchmarks.snr_accuracy SPEECH_DIR NOISE_DIR [PLOT.png]

SPEECH_DIR has LibriSpeech's layout, with 12 files or more a speaker; NOISE_DIR holds FLAC files.
The perfect VAD sees the clean speech: a frame is speech if it is within 25 dB of the active level,
or within 0.1 s of such a frame.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
from scipy import ndimage, signal

from kaldi_mplda.arrays import Bools, Floats
from kaldi_mplda.audio import active_level, add_noise, g712_filter, measure_snr

RATES = (8000, 16000, 44100, 48000)
SNRS = (0, 6, 15, 25)
LAYOUTS = ("turns", "sentences", "continuous")


def load(path: Path) -> Floats:
    samples, rate = soundfile.read(path)
    return signal.resample_poly(samples, 8000, rate)


def speakers(folder: Path) -> list[list[Floats]]:
    """Twelve clips of up to 5 s for each speaker, at 8 kHz."""
    paths = [sorted(speaker.glob("*/*.flac"))[:12] for speaker in sorted(folder.iterdir())]
    return [[load(path)[:40000] for path in own] for own in paths if len(own) == 12]


def utterance(clips: list[Floats], layout: str) -> Floats:
    """`turns`: 2 s of speech and 2 s of silence, four times, like one side of a call.
    `sentences`: three clips, each followed by 0.8 s of silence. `continuous`: three clips."""
    parts, pause = {
        "turns": ([clip[8000:24000] for clip in clips[:4]], 16000),
        "sentences": (clips[4:7], 6400),
        "continuous": (clips[7:10], 0),
    }[layout]
    return np.concatenate([np.pad(part, (0, pause)) for part in parts])


def frame_powers(samples: Floats, rate: int) -> Floats:
    band = g712_filter(samples, rate).astype(float)
    return np.mean(band[: len(band) // 80 * 80].reshape(-1, 80) ** 2, axis=1)


def levels(powers: Floats, *widths: int) -> Floats:
    for width in widths:
        powers = np.convolve(powers, np.full(width, 1 / width), "same")
    return 10 * np.log10(powers + 1e-20)


def perfect_vad(clean: Floats) -> Bools:
    floor = active_level(g712_filter(clean, 8000), 8000).active - 25
    return ndimage.maximum_filter1d(levels(frame_powers(clean, 8000), 3) > floor, 21)


def percentile_vad(powers: Floats) -> Bools:
    """The plain energy detector that ours is compared with."""
    smooth = levels(powers, 3, 5)
    low, high = np.percentile(smooth, [10, 95])
    return ndimage.maximum_filter1d(smooth > low + max(3, (high - low) / 4), 21)


def readings(clean: Floats, noise: Floats, rate: int, rng: np.random.Generator) -> Floats:
    """Ours, the perfect VAD's and the percentile VAD's (columns) at each of `SNRS` (rows).
    `clean` is at 8 kHz, and is brought to the noise's `rate`."""
    truth, speech, rows = perfect_vad(clean), signal.resample_poly(clean, rate, 8000), []
    for snr in SNRS:
        mixed = add_noise(speech, noise, rate, snr, int(rng.integers(len(noise)))).samples
        ours, powers = measure_snr(mixed, rate), frame_powers(mixed, rate)
        row = [ours.snr]
        for is_speech in (truth, percentile_vad(powers)):
            pauses = np.sort(powers)[: len(powers) // 10] if is_speech.all() else powers[~is_speech]
            row.append(ours.speech_level - 10 * np.log10(pauses.mean()))
        rows.append(row)
    return np.array(rows)


def steady_noises(rate: int, rng: np.random.Generator) -> list[Floats]:
    """Simulated: white noise, and the same through a 300 Hz low-pass filter."""
    white = rng.normal(0, 0.1, 20 * rate)
    return [white, signal.sosfilt(signal.butter(2, 300, fs=rate, output="sos"), white)]


def babble(voices: list[list[Floats]], rng: np.random.Generator) -> Floats:
    """Simulated: these speakers all talking at once, equally loud."""
    talks = [np.resize(np.concatenate(clips), 30 * 8000) for clips in voices]
    return 0.02 * np.sum([np.roll(x / x.std(), rng.integers(len(x))) for x in talks], axis=0)


def survey(voices: list[list[Floats]], layout: str, noises: list[Floats], rate: int) -> Floats:
    """`readings` for every speaker and noise: (utterance, SNR, VAD)."""
    rng = np.random.default_rng(0)
    cleans = [utterance(clips, layout) for clips in voices]
    return np.array([readings(clean, noise, rate, rng) for clean in cleans for noise in noises])


def report(speech_dir: Path, noise_dir: Path, picture: Path | None) -> Iterator[str]:
    voices, rng = speakers(speech_dir), np.random.default_rng(0)
    yield f"Steady noise, {len(voices)} speakers: size of the error in dB, mean / worst\n"
    yield from _table("Rate", *LAYOUTS)
    for rate in RATES:
        found = [survey(voices, layout, steady_noises(rate, rng), rate) for layout in LAYOUTS]
        yield _row(f"{rate / 1000:g} kHz", *(_error(each, 0) for each in found))

    noises = {path.stem: load(path) for path in sorted(noise_dir.glob("*.flac"))}
    noises["babble (simulated)"] = babble(voices[:6], rng)
    results = {
        name: [survey(voices, layout, [noise], 8000) for layout in LAYOUTS]
        for name, noise in noises.items()
    }
    yield f"\nMedian reading of turns mixed at {' / '.join(map(str, SNRS))} dB\n"
    yield from _table("Noise", "`compute-snr`", "Perfect VAD", "Percentile VAD")
    for name, (turns, *_) in results.items():
        medians = np.median(turns, axis=0).T
        yield _row(name, *(" / ".join(f"{snr:.1f}" for snr in vad) for vad in medians))
    yield "\nSize of the error in dB, mean / worst: ours (the percentile VAD's)\n"
    yield from _table("Noise", *LAYOUTS)
    for name, found in results.items():
        yield _row(name, *(f"{_error(each, 0)} ({_error(each, 2)})" for each in found))
    if picture:
        _plot({name: np.median(found[0], axis=0) for name, found in results.items()}, picture)


def _error(found: Floats, vad: int) -> str:
    sizes = np.abs(found[..., vad] - found[..., 1])
    return f"{sizes.mean():.2f} / {sizes.max():.1f}"


def _row(*cells: str) -> str:
    return "| " + " | ".join(cells) + " |"


def _table(*titles: str) -> list[str]:
    return [_row(*titles), "|---" * len(titles) + "|"]


def _plot(medians: dict[str, Floats], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 7), layout="constrained")
    axes = figure.subplots(-(-len(medians) // 4), 4, sharey=True, squeeze=False).ravel()
    styles = {"compute-snr": "o-", "perfect VAD": "k--", "percentile VAD": "x:"}
    for panel, (name, values) in zip(axes, medians.items(), strict=False):
        panel.plot(SNRS, SNRS, color="0.8", label="measured = mixed")
        for column, (label, style) in zip(values.T, styles.items(), strict=True):
            panel.plot(SNRS, column, style, label=label, markersize=4)
        panel.set(title=name, xticks=SNRS)
    for panel in axes[len(medians) :]:
        panel.remove()
    figure.supxlabel("Mixed SNR (dB)")
    figure.supylabel("Measured SNR (dB), median")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.savefig(path, dpi=80)


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    speech, noise, *plot = map(Path, sys.argv[1:])
    print(*report(speech, noise, plot[0] if plot else None), sep="\n")
