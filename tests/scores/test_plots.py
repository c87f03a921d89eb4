"""What the figures show, read back from their artists."""

import numpy as np
import pytest
from scipy.stats import norm

from kaldi_mplda.errors import InputError
from kaldi_mplda.scores import plots
from kaldi_mplda.scores.comparison import compare_systems

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*run the wrong way")


def comparison_of(names):
    rng = np.random.default_rng(0)
    pairs, is_target = np.argwhere(np.ones((100, 300))), rng.random(30_000) < 0.5
    systems = {name: rng.normal(2 * is_target) for name in names}
    return compare_systems(systems, is_target, pairs, test_snr=np.resize([6, 15, 100], 300))


def test_gaussian_scores_give_a_straight_det_curve():
    x, y = plots.plot_det(comparison_of(["a"])).axes[0].lines[0].get_data()
    middle = (x > -2) & (x < 0)
    assert middle.sum() > 100
    np.testing.assert_allclose(x[middle] + y[middle], -2, atol=0.08)


@pytest.mark.parametrize("separation", [0.5, 2, 9])
def test_a_short_list_shows_each_marker_of_the_minimum_dcf(separation):
    """Its minimum lies at no false alarms, which is off any probit axis."""
    is_target, rng = np.arange(200) < 40, np.random.default_rng(0)
    systems = {name: rng.normal(separation * is_target) for name in "ab"}
    figure = plots.plot_det(compare_systems(systems, is_target))
    axes = figure.axes[0]
    markers = [line for line in axes.lines if len(line.get_xdata()) == 1]
    assert [line.get_marker() for line in markers] == ["o", "s"]
    for line in markers:
        ((x, y),) = line.get_xydata()
        assert axes.viewLim.contains(x, y)
        assert not line.get_clip_on()


def test_eer_by_snr_shows_each_band():
    comparison = comparison_of(["a", "b"])
    axes = plots.plot_eer_by_snr(comparison).axes[0]
    assert [label.get_text() for label in axes.get_xticklabels()] == ["<10", "15 to 20", "≥30"]
    assert list(axes.lines[1].get_ydata()) == [
        c.results[1].metrics.eer_percent for c in comparison.bands
    ]


@pytest.mark.parametrize("scores", [[0, 1], [1, 0], [1, 1]])
def test_two_trials_can_be_drawn(scores):
    figure = plots.plot_det(compare_systems({"a": scores}, [0, 1]))
    assert plots.render(figure, "svg").startswith(b"<?xml")


@pytest.mark.parametrize(
    "names", [["_hidden", r"$\nonsense$"], [f"_exp/${k}_{k}$" for k in range(30)]]
)
def test_names_stay_text_and_the_legend_fits(names):
    figure = plots.plot_det(comparison_of(names))
    figure.draw_without_rendering()
    legend = figure.axes[0].get_legend() or figure.legends[0]
    assert [text.get_text() for text in legend.get_texts()] == names
    assert all(figure.bbox.contains(*corner) for corner in legend.get_window_extent().corners())


def test_histogram_and_components_share_one_scale():
    rng = np.random.default_rng(0)
    snr = np.concatenate([rng.normal(6, 1, 3000), rng.normal(30, 5, 7000), [np.nan]])
    axes = plots.plot_snr_histogram(snr, [0.3, 0.7], [6, 30], [1, 5]).axes[0]
    heights, edges, _ = axes.patches[0].get_data()
    assert heights @ np.diff(edges) == pytest.approx(1, abs=0.003)
    x, y = axes.lines[1].get_data()
    np.testing.assert_allclose(y, 0.7 * norm.pdf(x, 30, 5))


def test_pair_posteriors_are_sorted_products():
    mean, single = plots.plot_pair_posteriors([[0.1, 0.9]], [[0.7, 0.3]], n_shown=4).axes
    assert [bar.get_height() for bar in mean.patches] == pytest.approx([0.63, 0.27, 0.07, 0.03])
    assert len(single.lines) == 4


@pytest.mark.parametrize(
    ("name", "start"), [("a.PNG", b"\x89PNG"), ("a.pdf", b"%PDF"), ("a.svg", b"<?xml")]
)
def test_images_are_reproducible(name, start):
    first, second = (
        plots.render(plots.plot_snr_histogram([5, 6], [1], [5], [2]), plots.image_format(name))
        for _ in range(2)
    )
    assert first == second
    assert first.startswith(start)


def test_bad_input():
    for call, message in [
        (lambda: plots.image_format("det.jpg"), "must end in"),
        (
            lambda: plots.plot_eer_by_snr(compare_systems({"a": [0, 1]}, [0, 1])),
            "needs an SNR band",
        ),
        (lambda: plots.plot_snr_histogram([np.nan], [1], [5], [2]), "no SNRs"),
        (lambda: plots.plot_snr_histogram([5], [1], [5], [0]), "positive"),
        (lambda: plots.plot_pair_posteriors([[1]], [[0.5, 0.5]]), "on each side"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
