"""Boxes of three sides."""

import itertools
import sys

import numpy as np
import pytest
import shapely
import torch
import trimesh
import wine
from matplotlib import pyplot as plt
from models import public_network
from networks import SEEDS, build, family, forward, gaussian_layers, integer_layers, sample
from rational import PIECES
from scipy.spatial import ConvexHull
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from stored_files import reopened
from torch import nn

import hyperstrip as hs
from hyperstrip.cli import main
from hyperstrip.geometry.boundex import surface as surfaces
from hyperstrip.geometry.boundex import survey
from hyperstrip.geometry.checks import as_scores
from hyperstrip.geometry.skelex import activation_regions
from hyperstrip_book import shapes, toy

CUBE = ((-1, 1),) * 3
CORNERS = np.array([*itertools.product([-1.0, 1], repeat=3)])
OCTAHEDRON = build([(np.eye(3), np.zeros(3)), ([[1, 1, 1]], [-0.75])], "abs")


def halves(points, values):
    """A convex hull's parts on each side of zero. Qhull finds their corners."""
    values = np.where(abs(values) < 1e-9, 0, values)
    if values.min() >= 0 or values.max() <= 0:
        return [points]
    a, b = np.array([*itertools.product(*map(np.flatnonzero, (values < 0, values > 0)))]).T
    rim = points[a] + (values[a] / (values[a] - values[b]))[:, None] * (points[b] - points[a])
    parts = (np.vstack([points[side], rim]) for side in (values <= 0, values >= 0))
    return [part[ConvexHull(part).vertices] for part in parts]


def volumes_by_qhull(model, activation):
    cells = [CORNERS]
    for end in range(1, len(model), 2):
        neurons = range(model[end - 1].out_features)
        for neuron, point in itertools.product(neurons, PIECES[activation][0]):
            values = (forward(model[:end], cell)[:, neuron] - float(point) for cell in cells)
            cells = [part for pair in zip(cells, values, strict=True) for part in halves(*pair)]
    return np.sort([ConvexHull(cell).volume for cell in cells])


def layers_of(kind, rng, sizes):
    layers = (integer_layers if "integer" in kind else gaussian_layers)(rng, sizes)
    return [(weight, bias * ("no bias" not in kind)) for weight, bias in layers]


def classes_by_crossing(surface, points):
    """The class just below the first triangle above each point; -1 if there is none."""
    a, b, c = surface.vertices[surface.triangles].swapaxes(0, 1)
    normals, labels = np.cross(b - a, c - a), []
    for point in points:
        turns = [np.cross(p - point, q - point)[:, 2] for p, q in ((a, b), (b, c), (c, a))]
        (over,) = np.nonzero((np.sign(turns) * np.sign(normals[:, 2]) > 0).all(0))
        heights = ((a[over] - point) * normals[over]).sum(1) / normals[over, 2]
        first = over[heights > 0][np.argsort(heights[heights > 0])[:1]]
        labels += [surface.sides[k, int(normals[k, 2] < 0)] for k in first] or [-1]
    return np.array(labels)


def check_surface(surface, expected, box=CUBE):
    """expected gives the classes of some points."""
    points = sample(box, 60)
    found = classes_by_crossing(surface, points)
    assert (found == expected(points))[found >= 0].all()
    assert sum(surface.volumes.values()) == pytest.approx(np.ptp(box, axis=1).prod())
    many = sample(box, 4000)
    shares = np.bincount(expected(many), minlength=surface.meaning.classes) / len(many)
    for label, share in enumerate(shares):
        assert abs(surface.volumes.get(label, 0) / sum(surface.volumes.values()) - share) < 0.03


def winners(model):
    return lambda points: as_scores(forward(model, points)).argmax(1)


@pytest.mark.parametrize("kind", ["gaussian", "integer", "gaussian, no bias", "integer, no bias"])
@pytest.mark.parametrize("seed", SEEDS[::3])
def test_cells_are_those_that_qhull_finds(kind, seed):
    rng, activation = family(seed)
    model = build(layers_of(kind, rng, [3, 4, 3, 3]), activation)
    solid = hs.skelex(model, CUBE)
    assert np.sort(solid.cells.volumes) == pytest.approx(volumes_by_qhull(model, activation))


@pytest.mark.parametrize("kind", ["gaussian", "integer", "gaussian, no bias", "integer, no bias"])
@pytest.mark.parametrize("seed", SEEDS)
def test_values_and_surfaces_on_every_route(kind, seed, monkeypatch):
    monkeypatch.setattr(surfaces, "_WORTH_A_SURVEY", 0 if seed % 3 == 0 else 99)
    monkeypatch.setattr(survey, "_FEW_SWITCHING", 5)
    monkeypatch.setattr(activation_regions, "_BATCH_BYTES", 2**15)
    rng, activation = family(seed)
    model = build(layers_of(kind, rng, [3, 8, 6, 1 + seed % 4]), activation)
    box = CUBE if seed % 2 else ((-2, 1), (0, 3), (-0.5, 0.25))
    solid = hs.skelex(model, box)
    grid = [*itertools.product(*(np.linspace(*side, 7) for side in box))]
    points = np.vstack([sample(box), grid])
    assert solid.evaluate(points) == pytest.approx(forward(model, points), abs=1e-9)
    centres = solid.maps.box.from_unit(solid.maps.centres)
    values = solid.cells.affine @ np.column_stack([centres, np.ones(len(centres))])[..., None]
    assert values[..., 0] == pytest.approx(forward(model, centres), abs=1e-9)

    first, second = hs.boundex(solid), hs.boundex(model, box)
    assert first.volumes == pytest.approx(second.volumes)
    assert len(first.triangles) == len(second.triangles)
    check_surface(second, lambda x: as_scores(forward(model, x)).round(9).argmax(1), box)


def published(*hidden):
    rng, sizes = np.random.default_rng(0), itertools.pairwise([3, *hidden, 1])
    return build(
        [
            (rng.normal(size=(n, m)) * (2 / m) ** 0.5, rng.uniform(-1, 1, n) / m**0.5)
            for m, n in sizes
        ]
    )


def test_counts_that_other_tools_found():
    solid = hs.skelex(published(16, 16), CUBE)
    assert len(solid.cells) == 2543
    assert hs.boundex(solid).volumes[1] == pytest.approx(2.020426, abs=1e-6)
    one, two = (hs.boundex(published(32, 32, 32), CUBE, threads=n) for n in (1, 2))
    assert (one.vertices == two.vertices).all() and one.volumes == two.volumes
    solid = hs.skelex(published(32, 32, 32), CUBE)
    assert len(solid.cells) == 64_466 and (hs.boundex(solid).vertices == one.vertices).all()


class Graph(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.last = nn.Linear(3, 24).double(), nn.Linear(12, 3).double()

    def forward(self, x):
        return 4 * self.last(self.first(x).relu().view(-1, 12, 2).amax(2)) + x


def test_bounds_settle_only_tiles_of_one_class(monkeypatch):
    surveys = []
    monkeypatch.setattr(surfaces, "_WORTH_A_SURVEY", 0)
    monkeypatch.setattr(survey, "_FEW_SWITCHING", 1)
    monkeypatch.setattr(
        surfaces, "survey", lambda *a: surveys.append(survey.survey(*a)) or surveys[0]
    )
    model, points = Graph(), sample(CUBE, 50_000)
    surface = hs.boundex(model, CUBE)
    labels = surveys[0].labels[tuple(((points + 1) * 64).astype(int).T)]
    assert (labels >= 0).mean() > 0.5 and (labels == winners(model)(points))[labels >= 0].all()
    assert surface.volumes == pytest.approx(hs.boundex(hs.skelex(model, CUBE)).volumes)


def test_a_slice_of_a_solid_is_the_planes_skeleton():
    model = build(gaussian_layers(np.random.default_rng(0), [3, 8, 8, 2]))
    mesh, slices = hs.skelex(model, CUBE).mesh, []
    for cell in np.split(mesh.points[mesh.corners], mesh.starts[1:-1]):
        if np.ptp(np.sign(cell[:, 2] - 0.3)) == 2:
            below = halves(np.unique(cell, axis=0), np.unique(cell, axis=0)[:, 2] - 0.3)[0]
            slices.append(shapely.MultiPoint(below[below[:, 2] > 0.3 - 1e-9, :2]).convex_hull)
    flat = hs.skelex(model, CUBE[:2], plane=hs.Plane([0, 0, 0.3], *np.eye(2, 3))).cells.polygons
    assert np.sort(shapely.area(slices)) == pytest.approx(np.sort(shapely.area(flat)))


@pytest.mark.parametrize("whole", [True, False])
def test_a_rule_and_levels(whole):
    given = [hs.skelex(OCTAHEDRON, CUBE)] if whole else [OCTAHEDRON, CUBE]
    assert hs.boundex(*given, rule="lowest").volumes[1] == pytest.approx(4 / 3 * 0.75**3)
    shells = hs.boundex(*given, levels=[-0.25, 0.25])
    assert shells.volumes == pytest.approx({0: 1 / 6, 1: 7 / 6, 2: 20 / 3})
    assert shells.sides.tolist().count([0, 1]) == 8 and shells.names[1] == "-0.25 to 0.25"


def test_a_table_of_three_features_is_saved_and_drawn(tmp_path):
    table = wine.X[["alcohol", "hue", "proline"]]
    model = make_pipeline(StandardScaler(), wine.mlp()).fit(table, wine.Y)
    solid = hs.skelex(model, table.agg(["min", "max"]).T)
    loaded, surface = reopened(solid, tmp_path), hs.boundex(solid)
    assert (loaded.cells.affine == solid.cells.affine).all() and repr(loaded) == repr(solid)
    labels = loaded.evaluate(table[table.columns[::-1]]).argmax(1)
    assert (np.take(loaded.names, labels) == model.predict(table)).all()
    assert np.isnan(loaded.evaluate([0, 0, 0])).all()
    for again in (hs.boundex(loaded), reopened(surface, tmp_path)):
        assert (again.triangles == surface.triangles).all() and again.volumes == surface.volumes
        assert again._repr_png_() == surface._repr_png_() != loaded._repr_png_()
    ax = surface.plot()
    assert (
        ax.get_zlabel() == "proline" and ax.get_legend().texts[0].get_text() == "barbera | barolo"
    )
    plt.close("all")


def test_one_class_has_no_surface(tmp_path):
    empty = reopened(hs.boundex(OCTAHEDRON, ((2, 3),) * 3), tmp_path)
    assert (empty.triangles.shape, empty.volumes) == ((0, 3), {1: 1}) and empty._repr_png_()
    with pytest.raises(hs.HyperstripError, match="no surface to write"):
        empty.export(tmp_path / "none.ply")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", ["ply", "STL", "glb"])
def test_the_command_writes_a_closed_mesh(kind, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.onnx.export(OCTAHEDRON, (torch.zeros(1, 3).double(),), "shape.onnx", dynamo=False)
    command = f"skeleton shape.onnx --box -1 1 -1 1 -1 1 -o shape.{kind}".split()
    assert main(command) == 0
    assert "class 0: 7.03% of the box, a volume of 0.5625" in capsys.readouterr().out
    mesh = trimesh.load(f"shape.{kind}", force="mesh")
    assert mesh.is_volume and mesh.volume == pytest.approx(0.5625)
    assert main([*command, "--max-cells", "8", "-o", "shape.png"]) == 0
    monkeypatch.setitem(sys.modules, "trimesh", None)
    assert main(command) == 1 and "hyperstrip[mesh]" in capsys.readouterr().err


def test_the_exported_chair_is_watertight(tmp_path):
    surface = hs.boundex(public_network("chair.onnx"), CUBE)
    surface.export(tmp_path / "chair.ply")
    mesh = trimesh.load(tmp_path / "chair.ply")
    assert mesh.is_watertight and mesh.volume == pytest.approx(surface.volumes[0])
    assert surface.volumes[0] == pytest.approx(0.088, abs=0.002)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: hs.skelex(nn.Linear(4, 1), ((0, 1),) * 4),
            "4 rows, but a box has two sides or three",
        ),
        (lambda: hs.skelex(nn.Linear(4, 1), CUBE), "map Wrapper"),
        (lambda: hs.skelex(OCTAHEDRON, CUBE, plane=hs.Plane(*np.eye(3))), "a plane takes a box"),
        (lambda: hs.skelex(OCTAHEDRON, CUBE, max_cells=7), "max_cells = 7"),
        (lambda: hs.skelex(published(*[128] * 4), CUBE), "max_cells = 2,000,000"),
        (lambda: hs.boundex(OCTAHEDRON, CUBE, max_pieces=7), "max_pieces = 7"),
        (lambda: hs.boundex(OCTAHEDRON, CUBE, probes=8), "probes is for a box of two"),
        (lambda: hs.boundex(OCTAHEDRON, CUBE).export("shape.obj"), "choose from ply, stl, glb"),
        (lambda: hs.skelex(OCTAHEDRON, CUBE).evaluate([[0, 0]]), r"shape \(n, 3\)"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(hs.HyperstripError, match=message):
        call()


def test_points_in_needles_of_cells():
    model = nn.Sequential(build([([[0, 0, 1], [1, -1, -1]], [1e-8, 1e-8])]), nn.ReLU())
    grid = np.array([*itertools.product(np.linspace(-1, 1, 5), repeat=3)])
    assert hs.skelex(model, CUBE).evaluate(grid) == pytest.approx(forward(model, grid), abs=1e-12)


def test_a_speck_is_not_exported_as_an_empty_file(tmp_path):
    speck = build([(np.eye(3), np.full(3, -0.5)), ([[1, 1, 1]], [-1e-8])], "abs")
    with pytest.raises(hs.HyperstripError, match="too small for a .ply"):
        hs.boundex(speck, CUBE).export(tmp_path / "speck.ply")


def test_the_solver_finds_a_margin_just_where_cones_can_draw_the_classes():
    assert shapes.best_margin(toy.xor(), [-1]) == pytest.approx(0.5)
    assert (
        shapes.best_margin(toy.parity(), [-1]) == 0 < shapes.best_margin(toy.parity(), [1, 1, -1])
    )
