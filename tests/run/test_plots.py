import pytest

from simnet_dist.network.report import column_curve, importances
from simnet_dist.run.page import row_map


@pytest.mark.parametrize("medoids", [[], [{"cluster": 1, "point": [9.0, -7.0]}]])
def test_the_map_holds_a_medoid_far_from_every_sampled_row(medoids):
    overview = {"points": [[0, 0], [1, 1]], "clusters": [0, 0], "medoids": medoids}
    [axes] = row_map(overview).axes
    assert (axes.get_xlim()[1] > 9, axes.get_ylim()[0] < -7) == (bool(medoids), bool(medoids))


def test_the_ticks_of_the_importances_are_the_shares_that_they_stand_at():
    [axes] = importances({"columns": [{"name": "age", "importance": 0.2}]}).axes
    ticks = axes.get_xticks()
    assert ticks * 100 == pytest.approx((ticks * 100).round())


@pytest.mark.parametrize(("largest", "scale"), [(30, "linear"), (30_000, "symlog")])
def test_a_skewed_column_gets_a_logarithmic_axis(largest, scale):
    curve = {"column": "x", "type": "numeric", "values": [0, 1, 5, 20, largest]}
    figure = column_curve(curve | {"effects": {"y": [0, 1, 2, 3, 4]}}, True)
    assert figure.axes[0].get_xscale() == scale
