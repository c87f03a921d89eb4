"""What a model holds, in the papers' terms."""

import numpy as np

from kaldi_mplda.model.backend import Backend, HardDecision, KaldiBackend, MixtureBackend
from kaldi_mplda.settings import as_options

_ALIGNMENTS = {
    "snr": "soft decision on SNR (SD-mPLDA)",
    "hard": "hard decision on SNR (HD-mPLDA)",
    "vector": "aligned by the vectors alone",
    "posteriors": "aligned by given posteriors",
}
_POOLINGS = {"posterior": "pooled into one posterior", "average": "mean of their scores"}


def summary(backend: Backend) -> str:
    if not isinstance(backend, MixtureBackend):
        return "model: the plain cosine, for vectors of any dimension\n"
    gate, mixture = backend.gate, backend.mixture.full
    from_kaldi = isinstance(backend, KaldiBackend)
    size, dimension, n_factors = mixture.loadings.shape
    preprocessing = ", ".join(step.name.replace("-", " ") for step in backend.preprocessing)
    kind = _ALIGNMENTS[backend.alignment] if size > 1 else "ordinary PLDA"
    kind = "soft decision by a learned gate" if backend.learned_gate else kind
    facts = {
        "model": "Kaldi's <Plda>" if from_kaldi else kind,
        "components (K)": size,
        "covariances": "full" if backend.mixture is mixture else "in one shared basis",
        "input dimension": backend.input_dimension,
        "dimension (D)": dimension,
        "speaker factors (M)": n_factors,
        "preprocessing": "as in ivector-plda-scoring" if from_kaldi else preprocessing,
        "several enrolment utterances": _POOLINGS[backend.pooling],
    }
    facts["scores"] = "calibrated log-likelihood ratios" if backend.calibration else "raw"
    if backend.quality:
        names = {"snr": "SNR", "durations": "duration"}
        tables = [names[column] for column in backend.quality.columns]
        facts["quality judged from"] = ", ".join([*tables, "the vector"])
    if backend.uses_snr:
        facts["training SNR, 1% to 99%"] = "{:.1f} to {:.1f} dB".format(*backend.ranges[0])
    if isinstance(backend, HardDecision):
        facts["thresholds (eta)"] = ", ".join(f"{value:.1f} dB" for value in backend.thresholds)
    if not from_kaldi:
        facts["trained with"] = " ".join(as_options(backend.settings))
    if backend.extractor:
        facts["extractor"] = backend.extractor
    facts["digest"] = backend.digest()

    columns = {"weight (pi)": gate.weights}
    if backend.uses_snr:
        snr = "effective SNR" if backend.learned_gate else "SNR"
        columns |= {f"{snr} mean (mu)": gate.means, f"{snr} std (sigma)": gate.stds}
    columns["tr(V V')"] = (mixture.loadings**2).sum(axis=(1, 2))
    columns["tr(Sigma)"] = np.trace(mixture.residuals, axis1=1, axis2=2)
    columns["speaker info (nats)"] = np.log1p(mixture.bases.psi).sum(axis=1) / 2
    lines = [f"{name}: {value}" for name, value in facts.items()]
    lines += ["", "  ".join(["component", *columns])]
    for k in range(size):
        cells = (f"{values[k]:{len(name)}.3f}" for name, values in columns.items())
        lines.append("  ".join([f"{k + 1:9}", *cells]))
    return "\n".join(lines) + "\n"
