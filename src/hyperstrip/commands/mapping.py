"""Draw the exact decision map of an ONNX network.

The network must be piecewise linear, apart from a final softmax, sigmoid or tanh, which is
left off. A network with more than two inputs is mapped on a plane through its input space. One with
three can also be mapped whole, in a box of three sides.

examples:
  hyperstrip skeleton model.onnx --box -1 1 -1 1 -o map.svg
  hyperstrip skeleton model.onnx --box -1 1 -1 1 --levels 0.3,0.7 --of approve -o map.pdf
  hyperstrip skeleton model.onnx --box -1 1 -1 1 --origin 0,0,1 --u 1,0,0 --v 0,1,0 -o map.png
  hyperstrip skeleton model.onnx --box -2 9 -2 9 --through a.npy b.npy c.npy -o map.geojson
  hyperstrip skeleton cnn.onnx --box -5 25 -5 25 --through a.npy b.npy c.npy --boundary-only
  hyperstrip skeleton shape.onnx --box -1 1 -1 1 -1 1 --inside 0 -o shape.ply
"""

import argparse
import json
from math import prod
from pathlib import Path
from typing import Any

import hyperstrip as hs
from hyperstrip.commands import exit_on_interrupt
from hyperstrip.support import parsing
from hyperstrip.support.files import check_writable, write_atomically

_PICTURES = ("svg", "png", "pdf")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="an ONNX file")
    parser.add_argument(
        "--box", nargs="+", required=True, metavar="N", help="x0 x1 y0 y1, and for a solid z0 z1"
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help=".svg, .png, .pdf, or .npz for hs.load; .geojson for a plane; .ply, .stl or .glb for "
        "a solid; without it, only count",
    )
    parser.add_argument("--names", metavar="A,B", help="the classes' names, between commas")
    parser.add_argument("--axes", metavar="X,Y", help="the names of the two axes")
    parser.add_argument("--rule", default="highest", help="which output wins: highest or lowest")
    parser.add_argument(
        "--levels",
        nargs="+",
        metavar="N",
        help="divide one output, or probability, at these values",
    )
    parser.add_argument(
        "--of",
        metavar="CLASS",
        help="the class or column that the levels divide; the classes 0 and 1 need none",
    )
    parser.add_argument(
        "--inside", metavar="CLASS", help="for a mesh: only this class's surface, facing outward"
    )
    parser.add_argument(
        "--select", metavar="OUTPUT", help="its name or position, if several tensors hold scores"
    )
    parser.add_argument(
        "--max-cells",
        metavar="N",
        help="stop beyond this; default 5000000. A solid's cells are made only with it",
    )
    parser.add_argument(
        "--boundary-only",
        action="store_true",
        help="find the polygons alone, as a whole CNN needs; they are proved to miss no island",
    )
    parser.add_argument(
        "--probes", metavar="N", help="skip that proof, and start from N x N probes"
    )
    parser.add_argument("--max-pieces", metavar="N", help="of that boundary; default 2000000")
    parser.add_argument("--max-minutes", metavar="N", help="refuse a longer job; default 30")
    parser.add_argument("--threads", metavar="N", help="default one for each core that it may use")
    plane = parser.add_argument_group(
        "plane", "(s, t) stands for origin + s u + t v. A VECTOR is numbers, or a .npy file."
    )
    for name in ("origin", "u", "v"):
        plane.add_argument(f"--{name}", nargs="+", metavar="VECTOR")
    plane.add_argument(
        "--through",
        nargs=3,
        metavar="VECTOR",
        help="instead, the plane through three samples, with distances as in input space",
    )


def run(arguments: argparse.Namespace) -> None:
    with exit_on_interrupt():
        # Imported here, so that `hyperstrip sweep` needs none of the geometry's packages.
        from hyperstrip.geometry import rules
        from hyperstrip.geometry.classes import class_names
        from hyperstrip.plotting.export import save_map

    # Refuse before the work, not after it.
    names = None if arguments.names is None else parsing.names(arguments.names, "--names")
    box, plane = parsing.box(arguments.box, "--box", solid=True), _plane(arguments)
    output = Path(arguments.output).expanduser() if arguments.output else None
    kind = output and _kind_of(output, len(box))
    texts = [*(names or ()), arguments.axes or ""]
    class_names(texts, len(texts))
    rules.parse(arguments.rule, arguments.levels, arguments.of)
    if arguments.inside is not None and kind in (None, "npz", "geojson", *_PICTURES):
        raise hs.HyperstripError("--inside is for a mesh: write a .ply, .stl or .glb file with -o")
    with exit_on_interrupt():
        result, creases, notes = _extract(arguments, box, plane, names)

    if output and kind == "geojson":
        write_atomically(output, json.dumps(result.to_geojson(), ensure_ascii=False).encode())
    elif output and kind in _PICTURES:
        save_map(output, kind, result.plot, creases, solid=len(box) == 3)
    elif kind == "npz":
        result.save(output)
    elif output:
        result.export(output, inside=arguments.inside)

    print(*filter(None, [*notes, result.meaning.reading]), sep="\n")
    labels, whole = class_names(result.names, result.meaning.classes), prod(b - a for a, b in box)
    if len(box) == 3:
        for label, volume in result.volumes.items():
            print(f"{labels[label]}: {volume / whole:.2%} of the box, a volume of {volume:.6g}")
        return
    for label, polygon in result.polygons.items():
        print(
            f"{labels[label]}: {polygon.area / whole:.2%} of the box, {len(polygon.geoms)} piece(s)"
        )
    for sample, (s, t) in enumerate(plane.samples if plane and arguments.through else (), 1):
        print(f"sample {sample} lies at s = {round(s, 9) + 0:g}, t = {round(t, 9) + 0:g}")


def _kind_of(output: Path, sides: int) -> str:
    """The file's ending, if such a file can be written there."""
    from hyperstrip.plotting import meshes

    endings = ("geojson",) if sides == 2 else meshes.KINDS
    what = f"file ending for a box of {sides} sides"
    kind = parsing.choice(output.suffix[1:], what, (*_PICTURES, *endings, "npz"))
    if kind in meshes.KINDS:
        meshes.library()
    check_writable(output)
    return kind


def _plane(arguments: argparse.Namespace) -> Any:
    from hyperstrip.geometry.plane import axis_names, plane_from

    samples = [parsing.vector(text, "--through") for text in arguments.through or ()]
    vectors = (getattr(arguments, name) for name in ("origin", "u", "v"))
    given = [parsing.vector(" ".join(v), "a plane's vector") if v else None for v in vectors]
    if samples and any(given):
        raise hs.HyperstripError("give either --through or --origin, --u and --v, not both")
    plane = hs.Plane.through(*samples) if samples else plane_from(*given)
    if arguments.axes is not None:
        plane = plane or hs.Plane([0, 0], [1, 0], [0, 1])
        plane.names = axis_names(arguments.axes)
    return plane


def _extract(
    arguments: argparse.Namespace, box: Any, plane: Any, names: list[str] | None
) -> tuple[Any, Any, list[str]]:
    """The decision or the surface, any creases that were made, and what to say of them."""
    from hyperstrip.geometry.boundex.decision import UNPROVED

    # A solid's cells are made only if they are asked for, by their limit.
    alone = arguments.boundary_only or len(box) == 3 and arguments.max_cells is None
    options = {"plane": plane, "select": arguments.select, "threads": arguments.threads}
    if arguments.max_minutes is not None:
        options["max_minutes"] = arguments.max_minutes
    classes = {"names": names, "rule": arguments.rule, "levels": arguments.levels}
    classes["of"] = arguments.of
    for name in ("probes", "max_pieces", "max_cells"):
        if (value := getattr(arguments, name)) is not None:
            flag, is_for_cells = f"--{name.replace('_', '-')}", name == "max_cells"
            if is_for_cells and alone:
                raise hs.HyperstripError(f"{flag} does not go with --boundary-only")
            if not is_for_cells and not alone:
                raise hs.HyperstripError(f"{flag} needs --boundary-only")
            options[name] = value
    if alone:
        result = hs.boundex(arguments.model, box, **options | classes)
        if isinstance(result, hs.Surface):
            return result, None, [f"a surface of {len(result.triangles):,} triangles"]
        proved = "with every island" if result.complete else UNPROVED
        return result, None, [f"the boundary alone, {proved}"]
    skeleton = hs.skelex(arguments.model, box, **options, names=None if arguments.levels else names)
    creases, notes = None, [f"{len(skeleton.cells):,} cells"]
    if isinstance(skeleton, hs.Skeleton):
        regions = skeleton.linear_regions()
        creases, notes = regions.edges, [f"{notes[0]}, {len(regions):,} linear regions"]
    if skeleton.logits_of:
        notes.append(f"these are the regions of the logits, before the final {skeleton.logits_of}")
    return hs.boundex(skeleton, threads=arguments.threads, **classes), creases, notes
