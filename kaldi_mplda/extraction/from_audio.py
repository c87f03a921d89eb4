"""From a folder of audio to a model: make noisy copies, extract, learn and assess."""

import hashlib
import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from kaldi_mplda import __version__
from kaldi_mplda.arrays import Ints
from kaldi_mplda.audio.clips import decoded
from kaldi_mplda.audio.embedding import Embedding, embed_clips
from kaldi_mplda.audio.snr import Unmeasurable
from kaldi_mplda.errors import InputError, examples, naming, warn
from kaldi_mplda.estimator import MixturePlda
from kaldi_mplda.extraction.assessment import assess
from kaldi_mplda.extraction.copies import Copier
from kaldi_mplda.extraction.extractor import Extractor
from kaldi_mplda.extraction.output_folder import MODEL, RESULTS, Progress, open_folder, write_tables
from kaldi_mplda.formats.audio_folder import find_audio, speaker_folders
from kaldi_mplda.formats.wave import Recording, choose_channel
from kaldi_mplda.kaldi.streams import write_files
from kaldi_mplda.kaldi.wave_tables import WaveEntry, map_recordings
from kaldi_mplda.utterances import Utterances, label_numbers

log = logging.getLogger(__name__)

Folder = str | os.PathLike[str]

_NO_LABELS = (
    "There are no error rates, because the speakers are not known. To compare this model with the "
    "cosine, give each speaker a subfolder.\n"
)


def from_audio(
    extractor: Extractor,
    audio: Folder,
    output: Folder,
    *,
    noise: Folder | None = None,
    model: MixturePlda | None = None,
    unlabelled: bool = False,
    channel: int = -1,
) -> tuple[MixturePlda, str]:
    """Do the work of `ivector-mplda-from-audio`.

    Args:
        extractor: the speaker network.
        audio: a folder with a subfolder for each speaker, or a flat one.
        output: gets the model and Kaldi's tables. A second call resumes from what it holds.
        noise: a folder of noise recordings; by default, babble is made of the other speakers.
        model: one to adapt, in place of training.
        unlabelled: the subfolders are not speakers.
        channel: counted from 0; -1 warns of several and takes the first.

    Returns:
        The model, and the report on its error rates.
    """
    if model:
        model.backend.trained("to adapt").check_extractor(extractor.identity)
        model.backend.check_dimension(extractor.network.dimension, "the extractor's vector")
    files, noises = find_audio(audio), find_audio(noise) if noise else {}
    files = _without(files, noises)
    labels = {} if unlabelled else speaker_folders(files, Path(audio))
    if labels and (strays := [key for key in files if key not in labels]):
        shown = examples(strays)
        warn(f"{len(strays)} files are in no speaker's folder, so are left out: {shown}")
        files = {key: files[key] for key in labels}
    names = sorted(set(labels.values()))
    whose = f"of {len(names)} speakers ({examples(names)})" if names else "with no speaker labels"
    log.info("Found %d audio files %s.", len(files), whose)

    def learn(utterances: Utterances, speakers: Ints | None) -> MixturePlda:
        if model:
            return model.adapted(utterances, speakers=speakers)
        assert speakers is not None
        if not labels and speakers.max() + 1 == len(set(np.asarray(utterances.originals))):
            # Each recording is a speaker of its own, so only its copies show how a voice varies.
            utterances = replace(utterances, originals=None)
        return MixturePlda().fit(utterances, speakers)

    folder, paths = Path(output).absolute(), [*files.values(), *noises.values()]
    sources = {Path(audio), Path(noise or audio), *(path.parent for path in paths)}
    with open_folder(folder, sources) as progress:
        copier = Copier(files, labels, noises, channel)
        settings = (
            __version__,
            extractor.identity,
            channel,
            [_version(*item) for item in noises.items()],
        )
        common = _stamp(settings)
        stamps = {key: _stamp((common, _version(key, path))) for key, path in files.items()}
        _extract(extractor, copier, files, stamps, progress, channel)
        with naming(os.fspath(audio)):
            utterances = _gathered(extractor, stamps, progress)
            speakers = [labels[key] for key in np.asarray(utterances.originals)] if labels else []
            if not (labels or model):
                found = MixturePlda.cosine().cluster(utterances)
                speakers = [f"cluster{number + 1:05}" for number in found]
                log.info("Found %d speakers by their voices.", found.max() + 1)
            write_tables(folder, utterances, speakers, files)
            numbers = label_numbers(speakers, len(speakers), "speakers") if speakers else None
            result = learn(utterances, numbers)
            result.save(folder / MODEL)
            report = assess(utterances, np.asarray(numbers), learn) if labels else _NO_LABELS
        write_files({str(folder / RESULTS): report.encode()})
    return result, report


def _without(files: dict[str, Path], noises: Mapping[str, Path]) -> dict[str, Path]:
    """The noise may be kept in a subfolder among the speakers, and is no speaker itself."""
    taken = set(map(os.path.realpath, noises.values()))
    speech = {key: path for key, path in files.items() if os.path.realpath(path) not in taken}
    if not speech:
        raise InputError("the folder of noise holds all of the speech; give it a folder of its own")
    return speech


def _version(key: str, path: Path) -> tuple[str | int, ...]:
    with suppress(OSError):
        status = path.stat()
        return key, status.st_size, status.st_mtime_ns
    return (key,)


def _stamp(facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def _extract(
    extractor: Extractor,
    copier: Copier,
    files: Mapping[str, Path],
    stamps: Mapping[str, str],
    progress: Progress,
    channel: int,
) -> None:
    """Embed the recordings that `progress` lacks. Each is decoded once, for its copies too."""

    def embed(key: str, audio: Recording) -> dict[str, Embedding]:
        chosen = choose_channel(key, audio, channel)
        with decoded(audio.pieces, audio.rate, [chosen]) as tracks:
            if isinstance(own := next(embed_clips(extractor.network, [tracks[chosen]])), str):
                raise Unmeasurable(own)
            copies = dict(copier.copies(key, tracks[chosen]))
        found = zip(copies, embed_clips(extractor.network, list(copies.values())), strict=True)
        return {"": own} | {end: copy for end, copy in found if isinstance(copy, Embedding)}

    if done := progress.keep_only(set(stamps.values())):
        log.info("Resuming: %d of the %d files are done.", len(done), len(files))
    entries = [WaveEntry.lenient(*item) for item in files.items() if stamps[item[0]] not in done]
    with map_recordings(embed, entries, threads=True) as results:
        for key, embeddings in results:
            progress.put(stamps[key], embeddings or {})


def _gathered(extractor: Extractor, stamps: Mapping[str, str], progress: Progress) -> Utterances:
    """The originals and their copies, by key. A copy gives way to a file that has its key."""
    found = {
        key + ending: (key, embedding)
        for key, stamp in stamps.items()
        for ending, embedding in progress.get(stamp).items()
        if not ending or key + ending not in stamps
    }
    keys = sorted(found)
    utterances = extractor.utterances([(key, found[key][1]) for key in keys])
    originals = np.array([found[key][0] for key in keys], object)
    count = len(set(originals))
    log.info(
        "Embedded %d files and %d copies, left out %d.",
        count,
        len(keys) - count,
        len(stamps) - count,
    )
    return utterances.with_columns(originals=originals)
