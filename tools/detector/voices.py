"""Many voices from few: children, whispers, rooms and telephone lines, all simulated."""

import io
import subprocess
from collections.abc import Iterator

import numpy as np
import soundfile
from numpy.random import Generator
from scipy import fft, ndimage, signal

from kaldi_mplda.arrays import Floats
from tools.detector import sounds
from tools.detector.sounds import LENGTH, RATE, spread, unit, wander

_WINDOW, _HOP = 256, 64
_SENTENCE = (
    "When the ferry finally left, Judith thought about 47 yellow chairs. Should we book a "
    "room? No, pay me on Thursday, 13 August! Her voice was huge; everyone laughed and ran off."
)


def synthesised(rng: Generator, count: int) -> Iterator[list[Floats]]:
    """The clips of `count` voices of eSpeak NG, for speech that comes from a machine."""
    variants = [f"m{i}" for i in range(1, 8)] + [f"f{i}" for i in range(1, 6)]
    variants += ["klatt", "klatt2", "croak", "whisper", "whisperf"]
    for _ in range(count):
        voice = f"{rng.choice(['en', 'en-us', 'de', 'es', 'fi'])}+{rng.choice(variants)}"
        settings = ["-v", voice, "-p", str(rng.integers(20, 99)), "-s", str(rng.integers(120, 210))]
        text = " ".join(rng.permutation(_SENTENCE.split()))
        wave = subprocess.check_output(["espeak-ng", "--stdout", *settings, text])
        samples, rate = soundfile.read(io.BytesIO(wave))
        yield [signal.resample_poly(samples, RATE, rate)]


def revoiced(rng: Generator, samples: Floats, pitch: float | None) -> Floats:
    """The same words at another tempo, from a smaller or larger mouth: sung out around `pitch`
    Hz, or whispered if that is None. Smoothing the cepstrum takes the old pitch away."""
    if not pitch:
        samples = signal.lfilter([1, -rng.uniform(0, 0.98)], [1], samples)
    _, _, spectra = signal.stft(samples, nperseg=_WINDOW, noverlap=_WINDOW - _HOP)
    cepstra = fft.irfft(np.log(np.abs(spectra) + 1e-7), axis=0)
    order = rng.integers(14, 24 if pitch else 34)
    cepstra[order : 1 - order] = 0
    shapes = np.exp(fft.rfft(cepstra, axis=0).real * rng.uniform(0.8, 1.3))
    shapes *= np.linalg.norm(spectra, axis=0) / np.linalg.norm(shapes, axis=0)
    size = spread(rng, 1.1, 1.45) if pitch and pitch > 240 else spread(rng, 0.9, 1.25)
    bins = np.minimum((np.arange(len(shapes)) / size).astype(int), len(shapes) - 1)
    shapes = shapes[bins][:, np.arange(0, shapes.shape[1], spread(rng, 0.45, 1.2)).astype(int)]
    length = max((shapes.shape[1] - 1) * _HOP, _WINDOW)
    source = rng.normal(size=length)
    if pitch:
        course = pitch * np.exp(rng.uniform(0.05, 0.22) * wander(rng, length, spread(rng, 2, 7)))
        course *= 1 + 0.006 * wander(rng, length, 60)
        buzz = unit(sounds.partials(course, range(1, 45), np.ones(44)))
        low = shapes[:40].sum(0) / (shapes.sum(0) + 1e-9)
        voiced = np.interp(np.arange(length) / _HOP, np.arange(len(low)), low > 0.3)
        source = voiced * (buzz + spread(rng, 0.03, 0.4) * source) + (1 - voiced) * source
    elif rng.random() < 0.5:  # a true whisper has little below 500 Hz
        shapes *= np.minimum(1, np.arange(len(shapes)) / rng.uniform(15, 60))[:, None] ** 1.5
    _, _, excited = signal.stft(source, nperseg=_WINDOW, noverlap=_WINDOW - _HOP)
    return signal.istft(excited * shapes, nperseg=_WINDOW, noverlap=_WINDOW - _HOP)[1]


def droning(rng: Generator) -> Floats:
    """The least that passes for a voice: a wavering buzz in the rhythm of syllables."""
    time, first = np.arange(LENGTH) / RATE, rng.integers(1, 4)
    waver = rng.uniform(0.015, 0.12) * np.sin(2 * np.pi * spread(rng, 0.4, 3) * time + rng.normal())
    ratios = np.arange(first, rng.integers(7, 25))
    sizes = ratios ** -rng.choice([0, rng.uniform(0, 1.5)])
    buzz = sounds.partials(spread(rng, 90, 260) * (1 + waver), ratios, sizes)
    return buzz * np.abs(np.sin(np.pi * rng.uniform(3, 5.5) * time)) ** rng.uniform(1, 2.5)


def coded(samples: Floats, subtype: str) -> Floats:
    file = io.BytesIO()
    soundfile.write(file, samples, RATE, subtype, format="WAV")
    file.seek(0)
    return soundfile.read(file)[0][: len(samples)]


def talk(rng: Generator, clips: list[Floats]) -> Floats:
    """One speaker's `clips`, joined and altered, with no more pauses than they have."""
    speech = np.concatenate([clips[i] for i in rng.integers(len(clips), size=8)])
    speech = np.resize(np.roll(speech, rng.integers(len(speech))), int(1.2 * LENGTH))
    kind = rng.choice(6, p=[0.5, 0.14, 0.1, 0.08, 0.15, 0.03])
    if kind < 2:
        speech = sounds.faster(speech, spread(rng, 1.25, 1.9) if kind else spread(rng, 0.78, 1.25))
    elif kind < 5:
        speech = revoiced(
            rng, speech, [spread(rng, 240, 480), spread(rng, 75, 240), None][kind - 2]
        )
    else:
        speech = droning(rng)
    return np.resize(speech, LENGTH)


def voice_track(rng: Generator, clips: list[Floats]) -> Floats:
    """`talk` with pauses, through a room and a line."""
    track: Floats = np.zeros(LENGTH)
    speech, position = talk(rng, clips), int(rng.uniform(-2, 1.5) * RATE)
    longest_pause = rng.choice([0, 0.5, 1.5, 3, 5], p=[0.25, 0.15, 0.25, 0.25, 0.1])
    unevenness = rng.choice([0, 0.25, 0.6])
    while position < LENGTH:
        turn = slice(max(position, 0), max(position + int(spread(rng, 0.3, 5) * RATE), 0))
        track[turn] = speech[turn] * np.exp(rng.normal(0, unevenness))
        position = turn.stop + int(rng.random() * longest_pause * RATE)
    if rng.random() < 0.25:
        track = sounds.reverberated(rng, track)
    track = sounds.coloured(rng, track, rng.uniform(0, 7))
    if rng.random() < 0.3:
        edges = spread(rng, 150, 500), rng.uniform(2400, 3700)
        track = signal.sosfilt(signal.butter(4, edges, "bandpass", fs=RATE, output="sos"), track)
    track /= np.abs(track).max() + 1e-9
    if rng.random() < 0.05:  # a noise gate
        track *= ndimage.maximum_filter1d(np.abs(track), rng.integers(80, 800)) > spread(
            rng, 0.01, 0.1
        )
    if rng.random() < 0.1:
        track = np.tanh(track * spread(rng, 2, 12))
    return coded(track / 2, rng.choice(["GSM610", "ULAW"])) if rng.random() < 0.15 else track


def crowd_track(rng: Generator, speakers: list[list[Floats]]) -> Floats:
    """Babble, which is noise although it is made of speech."""
    voices = [speakers[i] for i in rng.integers(len(speakers), size=rng.choice([4, 5, 6, 8, 12]))]
    parts = (
        np.concatenate([clips[i] for i in rng.integers(len(clips), size=4)]) for clips in voices
    )
    talkers = [np.resize(np.roll(unit(x), rng.integers(len(x))), 2 * LENGTH) for x in parts]
    crowd = sounds.faster(np.sum(talkers, axis=0), spread(rng, 0.85, 1.2))[:LENGTH]
    return sounds.coloured(rng, sounds.reverberated(rng, crowd) if rng.random() < 0.5 else crowd, 3)
