"""What a model holds, in the papers' terms."""

import numpy as np

from kaldi_mplda.model.system import System

_ALIGNMENTS = {
    "snr": "soft decision on SNR (SD-mPLDA)",
    "hard": "hard decision on SNR (HD-mPLDA)",
    "vector": "aligned by the vectors alone",
    "posteriors": "aligned by given posteriors",
}
_POOLINGS = {"posterior": "pooled into one posterior", "average": "mean of their scores"}


def summary(system: System) -> str:
    chain, gate, bases = system.preprocessing, system.gate, system.bases
    size, dimension, n_factors = system.mixture.loadings.shape
    steps = {
        f"power {chain.warp.power[0] if chain.warp else 1:g}": chain.warp
        and chain.warp.power[0] != 1,
        f"centre, whiten to {len(chain.first)}, normalise length": True,
        "local centring": chain.local,
        "local whitening": chain.bend,
        "crowding scale": chain.crowding,
        f"LDA and WCCN to {dimension}": chain.second is not None,
    }
    preprocessing = ", ".join(name for name, used in steps.items() if used)
    kind = _ALIGNMENTS[system.alignment] if size > 1 else "ordinary PLDA"
    facts = {
        "model": "Kaldi's <Plda>" if system.from_kaldi else kind,
        "components (K)": size,
        "input dimension": system.input_dimension,
        "dimension (D)": dimension,
        "speaker factors (M)": n_factors,
        "preprocessing": "as in ivector-plda-scoring" if system.from_kaldi else preprocessing,
        "several enrolment utterances": _POOLINGS[system.pooling],
    }
    if system.uses_snr:
        facts["training SNR, 1% to 99%"] = "{:.1f} to {:.1f} dB".format(*system.ranges[0])
    if system.thresholds is not None:
        facts["thresholds (eta)"] = ", ".join(f"{value:.1f} dB" for value in system.thresholds)
    if system.recipe:
        facts["trained with"] = " ".join(system.recipe)
    facts["digest"] = system.digest()

    columns = {"weight (pi)": gate.weights}
    if system.uses_snr:
        columns |= {"SNR mean (mu)": gate.means, "SNR std (sigma)": gate.stds}
    columns["tr(V V')"] = (system.mixture.loadings**2).sum(axis=(1, 2))
    columns["tr(Sigma)"] = np.trace(system.mixture.residuals, axis1=1, axis2=2)
    columns["speaker info (nats)"] = np.log1p(bases.psi).sum(axis=1) / 2
    lines = [f"{name}: {value}" for name, value in facts.items()]
    lines += ["", "  ".join(["component", *columns])]
    for k in range(size):
        cells = (f"{values[k]:{len(name)}.3f}" for name, values in columns.items())
        lines.append("  ".join([f"{k + 1:9}", *cells]))
    return "\n".join(lines) + "\n"
