"""Time compute-snr and wav-add-noise beside Kaldi, on simulated audio."""

from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

from benchmarks.timing import Row, time_call, time_command, time_kaldi
from kaldi_mplda.audio import NoiseMixer, measure_snrs, to_int16
from kaldi_mplda.parallel import num_threads

FILE_SECONDS = 5
FILES_PER_HOUR = 3600 // FILE_SECONDS


def simulated_speech(seconds: float, rate: int, seed: int = 0) -> NDArray[np.float64]:
    """A buzz in syllables of 0.25 s, which talks for one second and is silent for the next."""
    rng = np.random.default_rng(seed)
    time = np.arange(round(seconds * rate)) / rate
    pitch, tempo = rng.uniform(100, 220), rng.uniform(0.5, 1.5)
    phase = 2 * np.pi * pitch * time + 8 * np.sin(2 * np.pi * tempo * time)
    buzz = sum(np.sin(harmonic * phase) for harmonic in range(3, 9))
    return 0.05 * buzz * np.sin(4 * np.pi * time) ** 2 * (time % 2 < 1)


def rows(workdir: Path) -> list[Row]:
    folder = workdir / "audio"
    folder.mkdir(parents=True, exist_ok=True)
    return [
        *_measuring(folder, 8000, hours=3),
        *_measuring(folder, 16000, hours=1),
        *_mixing(folder, 8000),
        *_mixing(folder, 16000),
        _long_recording(folder),
    ]


def _corpus(folder: Path, rate: int, hours: int) -> list[NDArray[np.int16]]:
    """Write wav.scp. Its keys share 120 files, which both programs read anew for each key."""
    hiss = np.random.default_rng(0).normal(0, 0.003, FILE_SECONDS * rate)
    waves = [to_int16(simulated_speech(FILE_SECONDS, rate, seed) + hiss) for seed in range(120)]
    for index, wave in enumerate(waves):
        soundfile.write(folder / f"{index}.wav", wave, rate)
    keys = range(hours * FILES_PER_HOUR)
    (folder / "wav.scp").write_text("".join(f"u{key:05} {key % 120}.wav\n" for key in keys))
    return [waves[key % 120] for key in keys]


def _mfcc(rate: int, table: str, options: str = "") -> str:
    return f"compute-mfcc-feats --sample-frequency={rate} {options} {table} ark:feats.ark"


def _measuring(folder: Path, rate: int, hours: int) -> list[Row]:
    waves = _corpus(folder, rate, hours)
    work, peer = f"{hours} h of 5 s files at {rate // 1000} kHz", "`compute-mfcc-feats`"
    kaldi = time_kaldi(_mfcc(rate, "scp:wav.scp"), folder)
    undithered = time_kaldi(_mfcc(rate, "scp:wav.scp", "--dither=0"), folder)
    one = time_command("compute-snr --num-threads=1 scp:wav.scp ark,t:utt2snr", folder)
    every = time_command("compute-snr scp:wav.scp ark,t:utt2snr", folder)
    with num_threads(1):
        call = time_call(lambda: measure_snrs(waves, rate))
    return [
        Row(f"`compute-snr`, {work}, one core", one, peer, kaldi, 4),
        Row(f"`compute-snr`, {work}, one core", one, f"{peer} with `--dither=0`", undithered),
        Row(f"`compute-snr`, {work}, all cores", every, peer, kaldi),
        Row(f"`measure_snrs` in memory, {work}, one core", call, peer, kaldi),
    ]


def _mixing(folder: Path, rate: int) -> list[Row]:
    waves = _corpus(folder, rate, hours=1)
    noise = to_int16(np.random.default_rng(1).normal(0, 0.05, 2 * FILE_SECONDS * rate))
    soundfile.write(folder / "noise.wav", noise, rate)
    (folder / "pipes.scp").write_text(
        "".join(
            f"u{key:05} wav-reverberate --shift-output=true --additive-signals=noise.wav "
            f"--start-times=0 --snrs=6 {key % 120}.wav - |\n"
            for key in range(len(waves))
        )
    )
    work, peer = f"1 h of 5 s files at {rate // 1000} kHz", "a `wav-reverberate` pipe per file"
    kaldi = time_kaldi("wav-copy scp:pipes.scp ark:noisy.ark", folder)
    command = "wav-add-noise --snr=6 {} scp:wav.scp noise.wav ark:noisy.ark"
    one = time_command(command.format("--num-threads=1"), folder)
    every = time_command(command.format(""), folder)
    utterances = {f"u{key:05}": wave for key, wave in enumerate(waves)}
    call = time_call(lambda: NoiseMixer({"noise": (noise, rate)}, 6).mix_all(utterances, rate))
    return [
        Row(f"`wav-add-noise`, {work}, one core", one, peer, kaldi, 3),
        Row(f"`wav-add-noise`, {work}, all cores", every, peer, kaldi, 3),
        Row(f"`NoiseMixer.mix_all` in memory, {work}", call, peer, kaldi),
    ]


def _long_recording(folder: Path) -> Row:
    minute = simulated_speech(60, 8000) + np.random.default_rng(0).normal(0, 0.003, 60 * 8000)
    with soundfile.SoundFile(folder / "long.wav", "w", 8000, 1) as file:
        for _ in range(180):
            file.write(minute)
    (folder / "long.scp").write_text("long long.wav\n")
    ours = time_command("compute-snr scp:long.scp ark,t:utt2snr", folder)
    kaldi = time_kaldi(_mfcc(8000, "scp:long.scp"), folder)
    return Row("`compute-snr`, one file of 3 h at 8 kHz", ours, "`compute-mfcc-feats`", kaldi)
