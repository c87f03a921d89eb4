import numpy as np
import pytest
from numpy.testing import assert_allclose

from kaldi_mplda import InputError, Quality, fit_fusion, load_fusion, save_fusion
from kaldi_mplda.scores.calibration import fit_calibration
from kaldi_mplda.scores.metrics import compute_metrics


def independent(seed, n=40_000):
    """Two systems with independent errors, whose true log-likelihood ratios add."""
    rng, is_target = np.random.default_rng(seed), np.arange(n) % 4 == 0
    llrs = [rng.normal(np.where(is_target, mean, -mean), np.sqrt(2 * mean)) for mean in (1, 2.5)]
    return [100 * llrs[0] + 7, -0.01 * llrs[1]], is_target, sum(llrs)


@pytest.mark.parametrize("extra", [0, 1])
def test_it_finds_the_true_ratio_whatever_the_scales(extra):
    def systems(scores):
        return scores + [np.ones(len(scores[0])), scores[0]] * extra  # useless, and repeated

    fusion, (scores, is_target, truth) = (
        fit_fusion(systems(independent(0)[0]), independent(0)[1]),
        independent(1),
    )
    fused = fusion.apply(systems(scores))
    assert compute_metrics(fused, is_target).cllr < compute_metrics(truth, is_target).cllr + 0.005


def test_with_one_system_it_is_the_calibration(tmp_path):
    (scores, _), is_target, _ = independent(0, 4000)
    pairs, quality = np.random.default_rng(0).integers(50, size=(4000, 2)), Quality(np.arange(50.0))
    expected = fit_calibration(scores, is_target, pairs, quality, quality).prepare(quality, quality)
    save_fusion(fit_fusion([scores], is_target, pairs, quality, quality), tmp_path / "fusion")
    fusion = load_fusion(tmp_path / "fusion")
    assert_allclose(
        fusion.apply([scores], pairs, quality, quality),
        expected.apply_pairs(scores, pairs),
        atol=1e-4,
    )
    for call, cause in [
        (lambda: fusion.apply([scores, scores], pairs, quality, quality), "1 systems, not 2"),
        (lambda: fusion.apply([scores]), "need pairs"),
        (lambda: fusion.apply([scores], pairs), "fitted with the enroll snr"),
        (lambda: fit_fusion(scores, is_target), "one row for each system"),
        (lambda: fit_fusion([scores * np.inf], is_target), "not finite"),
    ]:
        with pytest.raises(InputError, match=cause):
            call()
