"""What rounding may do to a mesh, made by hand, since networks do it too rarely to be found."""

import numpy as np
import pytest
import shapely

from hyperstrip.geometry.domain import Box
from hyperstrip.geometry.mesh.cells import Mesh
from hyperstrip.geometry.mesh.repair import repair
from hyperstrip.geometry.mesh.sampling import values_at

BOX = Box.of(((0, 1), (0, 1)))


def mesh_of(points, *rings):
    """Its values are x + 2 y."""
    points, offsets = np.array(points, float), np.cumsum([0, *map(len, rings)])
    return Mesh(points, points @ [[1.0], [2]], np.concatenate(rings), offsets)


def test_a_flat_cell_with_no_short_edge_goes_to_its_neighbour():
    points = [(0, 0), (1, 0), (1, 1), (0, 1), (0.5, 0.5)]
    mesh, kept = repair(mesh_of(points, [0, 1, 2], [0, 2, 4], [0, 4, 2, 3]), BOX)
    assert kept.tolist() == [0, 2] and shapely.coverage_is_valid(mesh.polygons())
    assert shapely.area(mesh.polygons()).tolist() == [0.5, 0.5] and (mesh.twins >= 0).sum() == 4


def test_a_point_in_a_gap_at_the_border_gets_the_value_of_the_nearest_edge():
    mesh = mesh_of([(0, 0), (0.5, 1e-16), (1, 0), (1, 1), (0, 1)], range(5))
    assert values_at(mesh, np.array([[0.4, 0.0]])).item() == pytest.approx(0.4)
