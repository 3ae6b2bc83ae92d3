import pytest

from simnet_dist.report.row_plots import row_map


@pytest.mark.parametrize("medoids", [[], [{"cluster": 1, "point": [9.0, -7.0]}]])
def test_the_map_holds_a_medoid_far_from_every_sampled_row(medoids):
    overview = {"points": [[0, 0], [1, 1]], "clusters": [0, 0], "medoids": medoids}
    [axes] = row_map(overview).axes
    assert (axes.get_xlim()[1] > 9, axes.get_ylim()[0] < -7) == (bool(medoids), bool(medoids))
