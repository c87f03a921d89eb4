"""Simulated noise to train the speech detector on: events of many kinds over many backgrounds.

Everything is at 8 kHz, and every choice comes from the generator `rng`.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import fft

from kaldi_mplda.arrays import Floats

RATE = 8000
LENGTH = 81920  # of every track: 10.24 s


def spread(rng: Generator, low: float, high: float, size: int | None = None) -> Any:
    """Uniform on a logarithmic scale."""
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def wander(rng: Generator, length: int, hertz: float) -> Floats:
    """A random line of unit size that changes about `hertz` times a second."""
    points = rng.normal(size=int(length * hertz / RATE) + 2)
    return np.interp(np.arange(length) * hertz / RATE, np.arange(len(points)), points)


def unit(samples: Floats) -> Floats:
    return samples / (np.sqrt(np.mean(samples**2)) + 1e-9)


def faster(samples: Floats, speed: float) -> Floats:
    """As a tape played faster: pitch and resonances rise with the tempo."""
    length = fft.next_fast_len(len(samples), real=True)
    new = fft.next_fast_len(int(length / speed) + 1, real=True)
    return fft.irfft(fft.rfft(samples, length), new)[: int(len(samples) * new / length) + 1]


def coloured(rng: Generator, samples: Floats, depth: float) -> Floats:
    """Through a random filter, whose gain varies by about `depth` dB."""
    length = fft.next_fast_len(len(samples), real=True)
    points = rng.integers(3, 14)
    gains = rng.normal(0, depth, points) + np.linspace(0, rng.normal(0, 1.5 * depth), points)
    curve = np.interp(np.linspace(0, 1, length // 2 + 1) ** 0.6, np.linspace(0, 1, points), gains)
    return fft.irfft(fft.rfft(samples, length) * 10 ** (curve / 20), length)[: len(samples)]


def reverberated(rng: Generator, samples: Floats) -> Floats:
    time = np.arange(int(spread(rng, 0.1, 1.0) * RATE))
    response = unit(rng.normal(size=len(time)) * 1000.0 ** (-time / len(time)))
    response *= spread(rng, 0.1, 2) / np.sqrt(len(time))
    response[0] = 1
    length = fft.next_fast_len(len(samples) + len(time), real=True)
    return fft.irfft(fft.rfft(samples, length) * fft.rfft(response, length))[: len(samples)]


def envelope(rng: Generator, length: int) -> Floats:
    """Switched, swelling or struck, and perhaps fluttering."""
    place = np.linspace(0, 1, length)
    edges = np.minimum(1, np.minimum(place, 1 - place) * length / spread(rng, 2, 200))
    shape = [1, np.sin(np.pi * place) ** spread(rng, 0.5, 3), np.exp(-place * rng.uniform(2, 8))]
    flutter = 1 + rng.random() * np.sin(2 * np.pi * spread(rng, 2, 60) * np.arange(length) / RATE)
    return edges * shape[rng.integers(3)] * (flutter if rng.random() < 0.2 else 1)


def partials(pitch: Floats, ratios: Iterable[Any], sizes: Iterable[Any]) -> Floats:
    """Sinusoids at multiples of a pitch that is given for each sample."""
    phase = np.cumsum(pitch) * (2 * np.pi / RATE)
    total = np.zeros(len(pitch), np.float32)
    for ratio, size in zip(ratios, sizes, strict=True):
        if ratio * pitch.min() < RATE / 2:
            wave = np.sin((ratio * phase).astype(np.float32) + np.float32(7 * ratio**2))
            total += np.float32(size) * wave * (ratio * pitch < RATE / 2)
    return total


def timbre(rng: Generator) -> Any:
    """The ratios and sizes of a pure, double, bell-like, hollow or full tone."""
    ratios = [
        np.ones(1),
        np.array([1, rng.uniform(1.05, 2)]),
        np.append(1, spread(rng, 1.1, 7, 4)),
        np.arange(1, rng.integers(4, 24), 2),
        np.arange(1, rng.integers(3, 24)),
    ][rng.choice(5, p=[0.3, 0.1, 0.1, 0.15, 0.35])]
    uneven = np.exp(rng.normal(0, rng.choice([0, 0.7]), len(ratios)))
    return ratios, ratios ** -rng.uniform(0, 2) * uneven


def tones(rng: Generator) -> Callable[[], Floats]:
    """Each of these makers returns a function that gives one event after another."""
    seconds, pitch, sound = spread(rng, 0.04, 2), spread(rng, 100, 3500), timbre(rng)
    shape, variety = envelope(rng, int(seconds * RATE)), rng.choice([0, 0.1, 0.6])
    return lambda: (
        shape * partials(np.full(len(shape), pitch * np.exp(rng.normal(0, variety))), *sound)
    )


def sweeps(rng: Generator) -> Callable[[], Floats]:
    """Chirps and sirens."""
    pitch, (ratios, sizes) = spread(rng, 350, 2500), timbre(rng)
    seconds, cycles, kind = spread(rng, 0.05, 4), spread(rng, 0.25, 5), rng.integers(3)

    def event() -> Floats:
        time = np.arange(int(seconds * rng.uniform(0.7, 1.3) * RATE)) / RATE
        wail = np.sin(2 * np.pi * cycles * time + rng.uniform(0, 7))
        course = [np.linspace(-1, 1, len(time)), wail, np.sign(wail)][kind]
        width = rng.choice([-1, 1]) * spread(rng, 0.08, 0.5 if kind else 1.2)
        course = pitch * np.exp(width * course)
        return envelope(rng, len(time)) * partials(course, ratios[:6], sizes[:6])

    return event


def birds(rng: Generator) -> Callable[[], Floats]:
    pitch, seconds, pace = spread(rng, 900, 3600), spread(rng, 0.03, 0.5), spread(rng, 4, 80)

    def event() -> Floats:
        length = int(seconds * spread(rng, 0.5, 2) * RATE)
        course = pitch * np.exp(rng.normal(0, 0.15) + 0.15 * wander(rng, length, pace))
        return envelope(rng, length) * partials(course, [1, 2, 3], [1, *spread(rng, 0.01, 0.5, 2)])

    return event


def knocks(rng: Generator) -> Callable[[], Floats]:
    """Struck wood, metal or crockery."""
    decay, lowest, alike = spread(rng, 0.003, 0.2), spread(rng, 80, 1500), rng.random() < 0.5
    usual = spread(rng, lowest, min(8 * lowest, 3900), int(rng.integers(1, 7)))
    time, rough = np.arange(int(6 * decay * RATE)) / RATE, spread(rng, 0.02, 3)

    def event() -> Floats:
        modes = usual if alike else spread(rng, lowest, 3900, len(usual))
        rings = (
            np.sin(2 * np.pi * f * time) * np.exp(-time / decay / rng.uniform(0.3, 1))
            for f in modes
        )
        return sum(rings) + rough * rng.normal(size=len(time)) * np.exp(-2 * time / decay)

    return event


def resonant(rng: Generator, samples: Floats) -> Floats:
    """Through one to three resonances, which make noise sound like a thud or a buzz like a call."""
    length = fft.next_fast_len(len(samples), real=True)
    hertz, sharpness = fft.rfftfreq(length, 1 / RATE) + 1, spread(rng, 1, 15)
    centres = spread(rng, 120, 3000, rng.choice([1, 1, 2, 3]))
    gains = sum(1 / (1 + 1j * sharpness * (hertz / f - f / hertz)) for f in centres)
    return fft.irfft(fft.rfft(samples, length) * gains, length)[: len(samples)]


def thuds(rng: Generator) -> Callable[[], Floats]:
    """Steps, doors and hammers."""
    decay, alike = spread(rng, 0.006, 0.12), rng.random() < 0.5
    time, usual = np.arange(int(7 * decay * RATE)) / RATE, rng.integers(1 << 30)

    def event() -> Floats:
        body = np.random.default_rng(usual) if alike else rng
        return unit(resonant(body, rng.normal(size=len(time)))) * np.exp(-time / decay)

    return event


def calls(rng: Generator) -> Callable[[], Floats]:
    """An animal or a hinge: one rough cry, over and over."""
    place = np.linspace(0, 1, int(spread(rng, 0.1, 1.2) * RATE))
    arch = rng.uniform(0, 0.5) * np.sin(np.pi * place) + rng.normal(0, 0.3) * place
    pitch, roughness = spread(rng, 280, 1200) * np.exp(arch), spread(rng, 0.005, 0.08)
    shape, throat = envelope(rng, len(place)), rng.integers(1 << 30)

    def event() -> Floats:
        course = pitch * np.exp(rng.normal(0, 0.05) + roughness * wander(rng, len(place), 150))
        cry = partials(course, range(1, 13), np.ones(12)) + 15 * roughness * rng.normal(
            size=len(place)
        )
        return shape * resonant(np.random.default_rng(throat), cry)

    return event


def bursts(rng: Generator) -> Callable[[], Floats]:
    """Noise that bangs, hisses or swells."""
    seconds, alike = spread(rng, 0.02, 3), rng.random() < 0.7
    white = rng.normal(size=LENGTH)
    usual = resonant(rng, white) if rng.random() < 0.3 else coloured(rng, white, rng.uniform(0, 14))

    def event() -> Floats:
        length = int(seconds * rng.uniform(0.5, 1.5) * RATE)
        noise = usual[rng.integers(LENGTH - length) :][:length]
        return envelope(rng, length) * unit(noise if alike else coloured(rng, noise, 8))

    return event


def notes(rng: Generator) -> Callable[[], Floats]:
    """A tune or chords on one instrument."""
    lowest, sound, beat = spread(rng, 80, 700), timbre(rng), spread(rng, 0.1, 0.7)
    voices, vibrato = rng.choice([1, 1, 2, 3, 4]), rng.choice([0, 0, 0.004, 0.012])
    shapes = [envelope(rng, int(count * beat * RATE)) for count in (1, 1, 2)]

    def event() -> Floats:
        shape = shapes[rng.integers(3)]
        waver = 1 + vibrato * np.sin(2 * np.pi * 5.5 * np.arange(len(shape)) / RATE)
        pitches = lowest * 2 ** (rng.integers(0, 19, voices) / 12)
        return shape * sum(partials(pitch * waver, *sound) for pitch in pitches)

    return event


def recorded(rng: Generator, samples: list[Floats]) -> Callable[[], Floats]:
    chosen = [samples[i] for i in rng.integers(len(samples), size=rng.integers(1, 5))]
    chosen = [unit(faster(each[: 4 * RATE], spread(rng, 0.5, 2.5))) for each in chosen]
    return lambda: chosen[rng.integers(len(chosen))][:: 1 if rng.random() < 0.9 else -1]


def events(rng: Generator, samples: list[Floats]) -> Floats:
    """One kind of event: regular or at random, sparse or dense, alone or in groups."""
    makers = [calls, *[tones, sweeps, birds, knocks, thuds, bursts, notes] * 2, *[None] * 3]
    maker = makers[rng.choice(len(makers))]
    event = maker(rng) if maker else recorded(rng, samples)
    track, position = np.zeros(LENGTH), int(rng.uniform(-0.5, 1.5) * RATE)
    gap, regular, grouped = spread(rng, 0.03, 2.5), rng.random() < 0.35, rng.random() < 0.4
    unevenness, legato = rng.choice([0, 0.3, 0.7]), maker is notes and rng.random() < 0.7
    while position < LENGTH:
        sound = event()[max(-position, 0) : LENGTH - position]
        track[max(position, 0) :][: len(sound)] += sound * np.exp(rng.normal(0, unevenness))
        rest = 0 if legato else gap if regular else rng.exponential(gap)
        if grouped:
            rest = spread(rng, 0.3, 2.5) if rng.random() < 0.2 else min(rest, 0.1)
        position += max(len(sound), 100) + int(rest * RATE)
    return unit(reverberated(rng, track) if rng.random() < 0.3 else track)


def background(rng: Generator, recordings: list[Floats]) -> Floats:
    """Recorded or coloured noise, which may swell slowly or throb."""
    if rng.random() < 0.45:
        source = recordings[rng.integers(len(recordings))]
        speed = spread(rng, 0.5, 2)
        source = np.resize(np.roll(source, rng.integers(len(source))), int(LENGTH * speed))
        noise = coloured(rng, np.resize(faster(source, speed), LENGTH), 4)
    else:
        noise = unit(coloured(rng, rng.normal(size=LENGTH), rng.uniform(0, 12)))
        if rng.random() < 0.15:  # an engine, or the mains
            pitch = spread(rng, 30, 200) * np.exp(rng.choice([0, 0.1]) * wander(rng, LENGTH, 0.4))
            noise += spread(rng, 0.3, 10) * unit(partials(pitch, range(1, 25), rng.random(24) ** 3))
    if rng.random() < 0.45:
        noise *= 10 ** (rng.uniform(1, 8) / 20 * wander(rng, LENGTH, spread(rng, 0.3, 6)))
    return unit(noise)


def noise_track(rng: Generator, recordings: list[Floats], samples: list[Floats]) -> Floats:
    """A background, events, or both. `recordings` are long, and `samples` are single sounds."""
    if rng.random() < 0.3:
        return background(rng, recordings)
    layers = range(rng.choice([1, 1, 2, 3]))
    track = np.sum([events(rng, samples) * spread(rng, 0.3, 1) for _ in layers], axis=0)
    if rng.random() < 0.75:
        track = unit(track) + spread(rng, 0.01, 1.5) * background(rng, recordings)
    return coloured(rng, track, 3)
