"""Simulated noises and voices to measure compute-snr on, all at 8 kHz.

They share no code with those that the detector is trained on, and are made in other ways.
"""

import io
from collections.abc import Callable

import numpy as np
import soundfile
from scipy import linalg, signal

from kaldi_mplda.arrays import Floats

RATE, SECONDS = 8000, 20


def sudden_noises(rng: np.random.Generator) -> dict[str, Floats]:
    """Events of several kinds over a faint hiss. Each call gives other pitches and rhythms."""

    def time(low: float, high: float) -> Floats:
        return np.arange(int(rng.uniform(low, high) * RATE)) / RATE

    def wave(hertz: Floats, harmonics: int = 1) -> Floats:
        phase = 2 * np.pi * np.cumsum(hertz) / RATE
        partials = [np.sin(k * phase) / k * (k * hertz < 3900) for k in range(1, harmonics + 1)]
        return np.sum(partials, axis=0)

    def tone(hertz: float, t: Floats, harmonics: int = 1) -> Floats:
        return wave(hertz + 0 * t, harmonics) * signal.windows.tukey(len(t), 0.1)

    def struck(low: float, high: float, decay: float) -> Floats:
        t, centre = time(0.3, 0.3), rng.uniform(low, high)
        ring = signal.butter(1, [0.85 * centre, 1.15 * centre], "bandpass", fs=RATE)
        return signal.lfilter(*ring, rng.normal(size=len(t))) * np.exp(-t / decay)

    def swelling(t: Floats) -> Floats:
        return signal.lfilter([1], [1, -colour], rng.normal(size=len(t))) * np.hanning(len(t)) ** 2

    def chirp(t: Floats) -> Floats:
        start, end = rng.uniform(500, 3400, 2)
        return wave(np.linspace(start, end, len(t))) * np.hanning(len(t))

    def trill(t: Floats) -> Floats:
        pitch = rng.uniform(1800, 3000) + 400 * signal.sawtooth(2 * np.pi * rng.uniform(8, 25) * t)
        return wave(pitch) * np.hanning(len(t))

    def chord(t: Floats) -> Floats:
        root = 130 * 2 ** (rng.integers(20) / 12)
        return sum(tone(root * step, t, 6) for step in (1, 1.26, 1.5)) * np.exp(-3 * t)

    def siren(t: Floats) -> Floats:
        return wave(950 + 300 * np.sin(2 * np.pi * wail * t), 3) * np.hanning(len(t))

    beep, horn = tone(rng.uniform(400, 2800), time(0.1, 0.3)), rng.uniform(200, 500)
    colour, wail = rng.uniform(0, 0.95), rng.uniform(0.4, 3)
    # How to make one event, and the least and most seconds between two.
    kinds: dict[str, tuple[Callable[[], Floats], float, float]] = {
        "tones": (lambda: tone(rng.uniform(250, 3200), time(0.2, 0.9)), 0.3, 1.2),
        "beeps": (lambda: beep, 0.5, 0.5),
        "horns": (lambda: tone(horn, time(0.2, 0.8), 12), 0.5, 1.5),
        "chirps": (lambda: chirp(time(0.06, 0.4)), 0.1, 0.9),
        "trills": (lambda: trill(time(0.3, 1)), 0.2, 1.2),
        "sirens": (lambda: siren(time(2, 4)), 0, 0.5),
        "knocks": (lambda: struck(200, 900, 0.025), 0, 1),
        "clatter": (lambda: struck(800, 3300, 0.04)[:1200] * rng.lognormal(0, 0.6), 0, 0.3),
        "bursts": (lambda: rng.normal(size=len(time(0.05, 0.4))), 0.3, 1.2),
        "swells": (lambda: swelling(time(0.8, 2.5)), 0, 0.6),
        "chords": (lambda: chord(time(0.3, 0.9)), 0, 0.1),
    }
    noises = {}
    for name, (event, low, high) in kinds.items():
        parts = [
            np.pad(event(), (0, int(rng.uniform(low, high) * RATE))) for _ in range(5 * SECONDS)
        ]
        track = np.concatenate(parts)[: SECONDS * RATE]
        noises[name] = 0.03 * (track / track.std() + rng.normal(0, 0.05, len(track)))
    return noises


def steady_noises(rate: int, rng: np.random.Generator) -> list[Floats]:
    """White noise, and the same through a 300 Hz low-pass filter."""
    white = rng.normal(0, 0.1, SECONDS * rate)
    return [white, signal.sosfilt(signal.butter(2, 300, fs=rate, output="sos"), white)]


def babble(voices: list[list[Floats]], rng: np.random.Generator) -> Floats:
    """These speakers all talking at once, equally loud."""
    talks = [np.resize(np.concatenate(clips), 30 * RATE) for clips in voices]
    return 0.02 * np.sum([np.roll(x / x.std(), rng.integers(len(x))) for x in talks], axis=0)


def childlike(speech: Floats) -> Floats:
    """Pitch and resonances half as high again, at the same tempo: stretched by overlapping pieces
    where they match best, and then played faster."""
    padded, window = np.pad(speech, 480), signal.get_window("hann", 240)
    stretched, taken = np.zeros(len(speech) * 3 // 2 + 240), 480
    for start in range(0, len(speech) * 3 // 2, 120):
        near = 420 + start * 2 // 3
        match = np.correlate(padded[near : near + 360], padded[taken + 120 : taken + 360])
        taken = near + int(match.argmax())
        stretched[start : start + 240] += window * padded[taken : taken + 240]
    return signal.resample_poly(stretched, 2, 3)[: len(speech)]


def whispered(speech: Floats) -> Floats:
    """Noise through the linear predictor of each 30 ms."""
    rng, window, result = np.random.default_rng(0), np.hanning(240), np.zeros(len(speech))
    emphasised = signal.lfilter([1, -0.9], [1], speech)
    for start in range(0, len(speech) - 240, 120):
        part = window * emphasised[start : start + 240]
        if (lags := np.correlate(part, part, "full")[239:250])[0] > 1e-12:
            predictor = linalg.solve_toeplitz(lags[:-1] + 1e-4 * lags[0] * np.eye(10)[0], lags[1:])
            breath = signal.lfilter([1], [1, *-predictor], rng.normal(size=240))
            result[start : start + 240] += window * breath * part.std() / breath.std()
    return result


def telephoned(speech: Floats) -> Floats:
    """Through a steep filter for 300 to 3400 Hz, and the GSM codec."""
    band = signal.sosfilt(signal.butter(6, [300, 3400], "bandpass", fs=RATE, output="sos"), speech)
    file = io.BytesIO()
    soundfile.write(file, band, RATE, "GSM610", format="WAV")
    file.seek(0)
    return soundfile.read(file)[0][: len(speech)]
