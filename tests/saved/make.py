"""Save one small example of each kind of file, with its scores, for a new format version.

    python -m tests.saved.make tests/saved/v3

A folder that has been released is never made again: it proves that old files still open.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from kaldi_mplda import (
    MixturePlda,
    Quality,
    Utterances,
    fit_fusion,
    load_calibration,
    load_fusion,
    save_calibration,
    save_fusion,
)
from kaldi_mplda.formats.model_file import plda_bytes
from kaldi_mplda.model.local_steps import LocalWhitening
from kaldi_mplda.simulation import Simulator

PLAIN = {"shrink": "none"}
EVERY_STEP = {
    "power": 0.7,
    "mean_shrink": 1,
    "local_centring": 0.7,
    "local_whitening": 0.15,
    "crowding": 0.08,
    "lda_dim": 3,
}
MODELS = {
    "plain": PLAIN,
    "single": {**PLAIN, "n_components": 1},
    "paper": {"preset": "paper", "lda_dim": 3, "n_factors": 2},
    "hard": {"preset": "paper", "alignment": "hard"},
    "vector": {**PLAIN, "alignment": "vector"},
    "posteriors": {**PLAIN, "alignment": "posteriors"},
    "default": {},
    "shared": {**PLAIN, "covariance": "shared"},
    "learned": {**PLAIN, "gate": "learned", "calibrated": True},
    "every_step": {**PLAIN, **EVERY_STEP, "speaker_shrink": 0.3},
}


def scores_of(file, probes):
    """What a saved file makes of the probes: singly, and with the first two as one speaker."""
    options = {}
    if file.stem == "fusion":
        quality, scores = Quality(probes["snr"]), np.transpose(probes["vectors"])[:2]
        return load_fusion(file).apply(scores, np.indices((4, 2))[0], quality, quality)
    if file.stem == "calibration":
        options, file = {"calibration": load_calibration(file)}, file.with_name("every_step.bin")
    model, both = MixturePlda.load(file), Utterances.of(**probes)
    single = model.score_matrix(both, both, **options)
    if options and not options["calibration"].is_version_1:
        return single  # it is refused for any other way to enrol
    pooled = model.score_matrix(both.take(slice(2)), both, enroll_speakers=[0, 0], **options)
    return np.vstack([single, pooled])


def main(folder):
    folder.mkdir()
    sample, rng = Simulator(4, contrast=6).sample([6] * 16), np.random.default_rng(0)
    weights, durations = rng.dirichlet([1, 1, 1], 96), rng.uniform(2, 9, 96)
    data = Utterances.of(sample.vectors, sample.snr, durations=durations)
    data = replace(data, extractor="wespeaker-0123456789abcdef")
    weighted = Utterances.of(sample.vectors, posteriors=weights)
    models = {
        name: MixturePlda(**settings).fit(
            weighted if name == "posteriors" else data, sample.speakers
        )
        for name, settings in MODELS.items()
    }
    assert models["every_step"].backend.preprocessing.find(LocalWhitening)
    models["adapted"] = models["plain"].adapted(1.2 * sample.vectors, sample.snr)
    pairs = np.argwhere(np.triu(np.ones((96, 96)), 1))
    is_target = np.equal(*sample.speakers[pairs.T])
    calibration = models["every_step"].calibrate(data, data, pairs, is_target)
    systems = [models[name].score_pairs(data, data, pairs) for name in ("plain", "single")]
    fusion = fit_fusion(systems, is_target, pairs, Quality(sample.snr), Quality(sample.snr))
    for suffix, binary in ((".bin", True), (".txt", False)):
        for name, model in models.items():
            model.save(folder / (name + suffix), binary)
        save_fusion(fusion, folder / f"fusion{suffix}", binary)
        save_calibration(calibration, folder / f"calibration{suffix}", binary)
        (folder / f"kaldi{suffix}").write_bytes(
            plda_bytes(models["single"].to_kaldi().plda, binary)
        )

    rows = [0, 1, 2, 30]
    probes = {
        "vectors": sample.vectors,
        "snr": sample.snr,
        "posteriors": weights,
        "durations": durations,
    }
    probes = {name: values[rows].astype(float).round(3).tolist() for name, values in probes.items()}
    scores = {
        file.stem: scores_of(file, probes).round(5).tolist()
        for file in sorted(folder.glob("*.bin"))
    }
    (folder / "expected.json").write_text(json.dumps({"probes": probes, "scores": scores}) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
