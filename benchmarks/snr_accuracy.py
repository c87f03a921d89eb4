"""Compare compute-snr's readings with those that a perfect VAD gives.

    python -m benchmarks.snr_accuracy SPEECH_DIR NOISE_DIR [PLOT.png]

SPEECH_DIR has LibriSpeech's layout, with 12 files or more a speaker; NOISE_DIR holds FLAC files.
The perfect VAD sees the clean speech: a frame is speech if it is within 25 dB of the active level,
or within 0.1 s of such a frame.
"""

import sys
from collections.abc import Callable, Iterator
from itertools import cycle
from pathlib import Path

import numpy as np
import soundfile
from scipy import ndimage, signal

from benchmarks import snr_signals
from kaldi_mplda.arrays import Bools, Floats
from kaldi_mplda.audio import active_level, add_noise, g712_filter, measure_snr

RATES = (8000, 16000, 44100, 48000)
SNRS = (0, 6, 15, 25)
LAYOUTS = ("turns", "sentences", "continuous")
VOICES: dict[str, Callable[[Floats], Floats]] = {
    "as read": np.asarray,
    "childlike": snr_signals.childlike,
    "whispered": snr_signals.whispered,
    "telephone": snr_signals.telephoned,
}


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


def readings(mixed: Floats, rate: int, truth: Bools) -> list[float]:
    """Ours, the perfect VAD's (which is `truth`) and the percentile VAD's."""
    ours, powers = measure_snr(mixed, rate), frame_powers(mixed, rate)
    row = [ours.snr]
    for is_speech in (truth, percentile_vad(powers)):
        pauses = np.sort(powers)[: len(powers) // 10] if is_speech.all() else powers[~is_speech]
        row.append(min(ours.speech_level - 10 * np.log10(pauses.mean() + 1e-20), 100))
    return row


def survey(cleans: list[Floats], noises: list[Floats], rate: int = 8000) -> Floats:
    """`readings` of each utterance, with one of `noises` in turn, at each of `SNRS`: (utterance,
    SNR, VAD). `cleans` are at 8 kHz, and are brought to the noises' `rate`."""
    rng, found = np.random.default_rng(0), []
    for clean, noise in zip(cleans, cycle(noises)):
        truth, speech = perfect_vad(clean), signal.resample_poly(clean, rate, 8000)
        copies = (
            add_noise(speech, noise, rate, snr, int(rng.integers(len(noise)))) for snr in SNRS
        )
        found.append([readings(copy.samples, rate, truth) for copy in copies])
    return np.array(found)


def unmixed(cleans: list[Floats]) -> Floats:
    return np.array([readings(clean, 8000, perfect_vad(clean)) for clean in cleans])


def report(speech_dir: Path, noise_dir: Path, picture: Path | None) -> Iterator[str]:
    voices, rng = speakers(speech_dir), np.random.default_rng(0)
    talks = {layout: [utterance(clips, layout) for clips in voices] for layout in LAYOUTS}
    yield f"Steady noise, {len(voices)} speakers: size of the error in dB, mean / worst\n"
    yield from _table("Rate", *LAYOUTS)
    for rate in RATES:
        steady = snr_signals.steady_noises(rate, rng)
        read = [[survey(own, [noise], rate) for noise in steady] for own in talks.values()]
        yield _row(f"{rate / 1000:g} kHz", *(_error(np.array(each), 0) for each in read))

    recorded = {path.stem: [load(path)] for path in sorted(noise_dir.glob("*.flac"))}
    draws = [snr_signals.sudden_noises(rng) for _ in voices]
    sudden = {f"{name} (simulated)": [draw[name] for draw in draws] for name in draws[0]}
    babble = [snr_signals.babble(voices[:6], rng)]
    results = {
        name: [survey(own, noises) for own in talks.values()]
        for name, noises in (recorded | {"babble (simulated)": babble} | sudden).items()
    }
    yield f"\nMedian reading of turns mixed at {' / '.join(map(str, SNRS))} dB, and the error\n"
    yield from _table("Noise", "`compute-snr`", "Perfect VAD", *LAYOUTS, "Percentile VAD, turns")
    for name, found in results.items():
        medians = (" / ".join(f"{x:.1f}" for x in vad) for vad in np.median(found[0], axis=0).T[:2])
        yield _row(name, *medians, *(_error(each, 0) for each in found), _error(found[0], 2))

    yield "\nOther voices: the error in turns, and in continuous speech with no noise added\n"
    groups = {
        "steady": snr_signals.steady_noises(8000, rng),
        "babble": babble,
        "recorded": [noises[0] for noises in recorded.values()],
        "sudden": [noises[index] for index, noises in enumerate(sudden.values())],
    }
    yield from _table("Voice", *groups, "no noise")
    for name, alter in VOICES.items():
        turns = [alter(each) for each in talks["turns"]]
        found = [survey(turns, noises) for noises in groups.values()]
        found.append(unmixed([alter(each) for each in talks["continuous"]]))
        yield _row(name, *(_error(each, 0) for each in found))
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

    figure = Figure(figsize=(12, 8), layout="constrained")
    axes = figure.subplots(-(-len(medians) // 6), 6, sharey=True, squeeze=False).ravel()
    styles = {"compute-snr": "o-", "perfect VAD": "k--", "percentile VAD": "x:"}
    for panel, (name, values) in zip(axes, medians.items(), strict=False):
        panel.plot(SNRS, SNRS, color="0.8", label="measured = mixed")
        for column, (label, style) in zip(values.T, styles.items(), strict=True):
            panel.plot(SNRS, column, style, label=label, markersize=4)
        panel.set_title(name, fontsize=10)
        panel.set_xticks(SNRS)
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
