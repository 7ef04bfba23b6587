import matplotlib.pyplot as plt
import numpy as np
import pytest

from seesae_plots.points import match_clusters, plot_clusters, plot_feature

POINTS = np.random.default_rng(0).normal(size=(36, 2))


def colours(ax):
    return {tuple(c.get_offsets()[0]): tuple(c.get_facecolor()[0]) for c in ax.collections[1:]}


def test_matching_is_one_to_one():
    assert match_clusters([0, 0, 0, 1, 1], [7, 7, 9, 3, 3]).tolist() == [0, 0, 2, 1, 1]
    assert match_clusters([0, 1, 1, 2, 2], [5, 5, 5, 4, 4]).tolist() == [1, 1, 1, 2, 2]


def test_18_clusters_take_their_classes_colours_and_all_differ():
    classes, (_, (left, right)) = np.arange(36) // 2, plt.subplots(1, 2)
    assert plot_clusters(POINTS, classes, ax=left) is left
    plot_clusters(POINTS, 17 - classes, classes, ax=right)
    assert colours(left) == colours(right)
    assert len(set(colours(left).values())) == 18


def test_triangles_show_the_weights_size_and_sign():
    ax = plot_feature(POINTS, POINTS[:, 0].clip(0), POINTS[:2], [2, -1])
    sizes, (red, blue) = ax.collections[-1].get_sizes(), ax.collections[-1].to_rgba([1, -0.5])
    assert sizes[0] == 2 * sizes[1]
    assert ax.collections[-1].get_array().tolist() == [1, -0.5]
    assert red[0] > red[2] and blue[2] > blue[0]


def test_other_dimensions_are_refused():
    with pytest.raises(ValueError, match="2 coordinates, not 3"):
        plot_clusters(np.ones((4, 3)), [0] * 4)
