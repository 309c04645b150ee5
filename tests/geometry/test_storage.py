import io
import json
import zipfile

import numpy as np
import pytest
import shapely
import torch
import wine
from networks import UNIT, build, gaussian_layers, sample
from stored_files import SAVED, reopened
from torch import nn

import hyperstrip as hs
from hyperstrip.support import parsing


def cnn_skeleton():
    torch.manual_seed(0)
    layers = nn.Conv2d(1, 3, 2), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(12, 1)
    return hs.skelex(nn.Sequential(*layers), UNIT, plane=hs.Plane(*torch.randn(3, 1, 5, 5)))


@pytest.mark.parametrize("make", [wine.skeleton, cnn_skeleton])
def test_a_loaded_skeleton_and_decision_do_all_that_the_first_did(make, tmp_path):
    first = make()
    loaded, points = reopened(first, tmp_path), sample(first.box, 30)
    assert repr(loaded) == repr(first) and loaded.names == first.names
    assert (loaded.plane.names, loaded.plane.features) == (first.plane.names, first.plane.features)
    assert (loaded.plane.embed(points) == first.plane.embed(points)).all()
    assert (loaded.evaluate(points) == first.evaluate(points)).all()
    assert (loaded.linear_regions(0).affine == first.linear_regions(0).affine).all()
    assert shapely.equals_identical(loaded.cells.polygons, first.cells.polygons).all()

    decision = hs.boundex(first)
    for again in (hs.boundex(loaded), reopened(decision, tmp_path)):
        assert again.to_geojson() == decision.to_geojson() and again.boundary == decision.boundary
        np.testing.assert_array_equal(again.nearest(points), decision.nearest(points))
        assert again._repr_png_() == decision._repr_png_()
        small = (hs.distil(result, keep_edges=True).state_dict() for result in (again, decision))
        torch.testing.assert_close(*small, rtol=0, atol=0)


def test_a_line_and_a_boundary(tmp_path):
    line = hs.skelex_line(wine.pipeline(), wine.X.iloc[0], wine.X.iloc[170])
    loaded = reopened(line, tmp_path)
    assert (loaded.changes, loaded.names, loaded.first) == (line.changes, line.names, line.first)
    assert (loaded.values == line.values).all() and (loaded.layers == line.layers).all()
    walked = reopened(hs.boundex(nn.Identity(), UNIT, probes=8, names=["猫", "犬"]), tmp_path)
    assert (walked.complete, walked.names, walked.plane) == (False, ("猫", "犬"), None)


def test_any_damage_is_refused_or_harmless(tmp_path):
    path, decision = tmp_path / "map.npz", hs.boundex(wine.skeleton())
    decision.save(path)
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    for place in [0, *rng.integers(len(whole), size=150)]:
        path.write_bytes(whole[:place])
        with pytest.raises(hs.HyperstripError, match="map.npz is damaged"):
            hs.load(path)
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        try:
            assert hs.load(path).to_geojson() == decision.to_geojson()
        except hs.HyperstripError as error:
            assert "map.npz is damaged" in str(error)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"header": np.frombuffer(json.dumps({"hyperstrip": 4}).encode(), np.uint8)}, "Upgrade"),
        ({"corners": np.array([10**9])}, "corners cannot be right"),
        ({"maps": np.zeros((1, 5, 3))}, "maps cannot be right"),
        ({"points": np.array([{}])}, "arrays cannot be right"),
    ],
)
def test_a_newer_or_edited_file_is_refused(change, message, tmp_path):
    wine.skeleton().save(path := tmp_path / "map.npz")
    np.savez(path, **dict(np.load(path)) | change)
    with pytest.raises(hs.HyperstripError, match=message):
        hs.load(path)


def test_a_failed_save_names_the_file_and_keeps_the_old_one(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "map.npz").write_text("old")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space left on device: .*map.npz"):
        wine.skeleton().save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("folder", ["format_1", "format_2", "format_3", "format_1, saved again"])
def test_files_of_each_format_open_whole(folder, tmp_path):
    """They hold relu(a) against relu(b), where c is 5."""
    skeleton, decision, line = (
        hs.load(SAVED / folder[:8] / f"{kind}.npz") for kind in ("skeleton", "decision", "line")
    )
    if folder.endswith("again"):
        skeleton, decision, line = (
            reopened(result, tmp_path) for result in (skeleton, decision, line)
        )
    assert skeleton.names == decision.names == line.names == ("猫", "dog")
    assert skeleton.plane.names == ("a", "b") and decision.plane.features == ("a", "b", "c")
    assert decision.plane.embed([1, 2]).tolist() == [[1, 2, 5]]
    assert len(skeleton.linear_regions(0)) == 2 and skeleton.cells.affine.sum() == 4
    assert hs.boundex(skeleton).polygons[1].area == decision.polygons[1].area == 1.5
    assert decision.nearest([0.5, 0.1])[0] == pytest.approx([0.3, 0.3], abs=1e-3)
    assert line.changes == ((0.5, 0, 1),) and line.evaluate(0).tolist() == [[3, 0]]


@pytest.mark.parametrize("again", [False, True], ids=["as released", "saved again"])
@pytest.mark.parametrize("folder", ["format_2", "format_3"])
def test_rules_levels_and_solids_open_whole(folder, again, tmp_path):
    def load(name):
        result = hs.load(SAVED / folder / f"{name}.npz")
        return reopened(result, tmp_path) if again else result

    solid, surface = load("solid"), load("surface")  # of 0.5 - |x| - |y| - |z|
    assert solid.evaluate([0.1, 0.1, -0.1]) == pytest.approx(0.2) and len(solid.cells) == 8
    assert hs.boundex(solid).volumes == pytest.approx(surface.volumes)
    assert surface.volumes[1] == pytest.approx(1 / 6) and surface.names == ("out", "in")
    shells = load("surface_with_levels")
    assert (shells.levels, shells.names[1]) == ((-0.25, 0.25), "-0.25 to 0.25")

    bands = load("decision_with_levels")  # of sigmoid(4 x)
    assert bands.levels == (0.3, 0.7) and "0.3, 0.7" in repr(bands)
    assert bands.of == (None if folder == "format_2" else 1)
    assert bands.nearest([-1, 0], "approve")[0] == pytest.approx([np.log(7 / 3) / 4, 0], abs=1e-4)
    lowest = load("decision_of_the_lowest")
    assert (lowest.rule, lowest.meaning.logits_of) == ("lowest", "softmax")
    assert lowest.classify([1, 0]) == [1]


@pytest.mark.parametrize("again", [False, True], ids=["as released", "saved again"])
def test_a_level_of_which_format_2_has_no_trace_is_said_to_be_unknown(again, tmp_path):
    unknown = hs.load(SAVED / "format_2" / "decision_with_one_level.npz")
    unknown = reopened(unknown, tmp_path) if again else unknown
    assert unknown.names == ("approve", "deny") and unknown.classify([0.1, 0]) == [0]
    assert unknown.rule is None and "saved without its rule and levels" in repr(unknown)


@pytest.mark.parametrize("again", [False, True], ids=["as released", "saved again"])
def test_what_format_3_added_opens_whole(again, tmp_path):
    def load(name):
        result = hs.load(SAVED / "format_3" / f"{name}.npz")
        return reopened(result, tmp_path) if again else result

    table = load("decision_of_a_table")  # P(deny) is sigmoid(-4 a), and the id is never read
    assert (table.levels, table.of, table.names) == ((0.7,), "approve", ("approve", "deny"))
    assert table.polygons[0].bounds[0] == pytest.approx(np.log(7 / 3) / 4)
    unread, *row = table.plane.embed([1, 2])[0]
    assert np.isnan(unread) and row == [1, 2, "Oslo"]

    plane = load("decision_through_samples").plane
    assert plane.embed(plane.samples) == pytest.approx(np.array([[0, 0, 5], [3, 0, 5], [0, 3, 5]]))
    places = [t for t, *_ in load("line_with_levels").changes]  # of sigmoid(8 t - 4)
    assert places == pytest.approx(0.5 + np.log([3 / 7, 7 / 3]) / 8)


@pytest.mark.parametrize("path", sorted((SAVED / "format_3").iterdir()), ids=lambda path: path.stem)
def test_a_file_of_todays_format_is_written_with_the_same_keys(path, tmp_path):
    hs.load(path).save(tmp_path / "again.npz")
    released, again = np.load(path), np.load(tmp_path / "again.npz")
    assert again.keys() == released.keys()
    headers = [json.loads(bytes(file["header"])) for file in (released, again)]
    for header in headers:
        if header["plane"]:
            header["plane"]["held"].sort()
    assert headers[0] == headers[1]


def test_a_saved_map_holds_no_weights(tmp_path):
    """Two networks with one map, whose hidden neurons differ in scale, give the same arrays."""
    layers = gaussian_layers(np.random.default_rng(0), [2, 50, 3])
    (first, bias), (last, offset) = layers
    for kind in (lambda skeleton: skeleton, hs.boundex):
        files = []
        for version in (layers, [(4 * first, 4 * bias), (last / 4, offset)]):
            kind(hs.skelex(build(version), UNIT)).save(tmp_path / "map.npz")
            files.append(dict(np.load(tmp_path / "map.npz")))
        np.testing.assert_equal(*files)
        assert not any(50 in array.shape for array in files[0].values())


def test_saving_keeps_a_files_mode_and_follows_a_link(tmp_path):
    (target := tmp_path / "private.npz").touch(0o600)
    (link := tmp_path / "link.npz").symlink_to(target.name)
    wine.skeleton().save(link)
    assert link.is_symlink() and target.stat().st_mode & 0o777 == 0o600
    assert repr(hs.load(target)) == repr(wine.skeleton())
    assert set(tmp_path.iterdir()) == {link, target}


@pytest.mark.parametrize("shape", [(10**11, 2), (10**30,), (0, 10**30)])
def test_a_header_that_declares_a_huge_array_is_refused(shape, tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": shape}
    )
    arrays = dict(np.load(SAVED / "format_2" / "skeleton.npz"))
    del arrays["points"]
    np.savez(path := tmp_path / "map.npz", **arrays)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("points.npy", header.getvalue())
    with pytest.raises(hs.HyperstripError, match="sizes cannot be right"):
        hs.load(path)
    (path := tmp_path / "origin.npy").write_bytes(header.getvalue())
    with pytest.raises(hs.HyperstripError, match="not a .npy file"):
        parsing.vector(str(path), "origin")
