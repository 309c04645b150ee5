"""Draw the exact decision map of an ONNX network.

The network must be piecewise linear, apart from a final softmax, sigmoid or tanh, which is
left off. A network with more than two inputs is mapped on a plane through its input space.

examples:
  hyperstrip skeleton model.onnx --box -1 1 -1 1 -o map.svg
  hyperstrip skeleton model.onnx --box -1 1 -1 1 --levels 0.3,0.7 -o map.pdf
  hyperstrip skeleton model.onnx --box -1 1 -1 1 --origin 0,0,1 --u 1,0,0 --v 0,1,0 -o map.png
  hyperstrip skeleton model.onnx --box -2 9 -2 9 --through a.npy b.npy c.npy -o map.geojson
  hyperstrip skeleton cnn.onnx --box -5 25 -5 25 --through a.npy b.npy c.npy --boundary-only
"""

import argparse
import json
from pathlib import Path

import hyperstrip as hs
from hyperstrip.commands import exit_on_interrupt
from hyperstrip.support import parsing
from hyperstrip.support.files import check_writable, write_atomically


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="an ONNX file")
    parser.add_argument("--box", nargs="+", required=True, metavar="N", help="x0 x1 y0 y1")
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help=".svg, .png, .pdf, .geojson, or .npz for hs.load; without it, only count",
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
        "--select", metavar="OUTPUT", help="its name or position, if several could hold the scores"
    )
    parser.add_argument("--max-cells", metavar="N", help="stop beyond this; default 5000000")
    parser.add_argument(
        "--boundary-only",
        action="store_true",
        help="find the polygons alone, as a whole CNN needs; they are proved to miss no island",
    )
    parser.add_argument(
        "--probes", metavar="N", help="skip that proof, and start from N x N probes"
    )
    parser.add_argument("--max-pieces", metavar="N", help="of that boundary; default 2000000")
    parser.add_argument("--threads", metavar="N", help="default one for each core")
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
        from hyperstrip.geometry.classes import class_names
        from hyperstrip.geometry.plane import axis_names, plane_from
        from hyperstrip.plotting.export import save_map
        from hyperstrip.plotting.style import fonts_for, no_font

    names = None if arguments.names is None else parsing.names(arguments.names, "--names")
    output = Path(arguments.output).expanduser() if arguments.output else None
    if output:  # refuse before the work, not after it
        texts = [*(names or ()), arguments.axes or ""]
        letters = "".join(class_names(texts, len(texts)))
        kind = parsing.choice(
            output.suffix[1:], "file ending", ("svg", "png", "pdf", "geojson", "npz")
        )
        if kind in ("png", "pdf") and (missing := fonts_for(letters)[1]):
            raise hs.HyperstripError(f"{no_font(missing)}, or write an .svg")
        check_writable(output)
    samples = [parsing.vector(text, "--through") for text in arguments.through or ()]
    vectors = (getattr(arguments, name) for name in ("origin", "u", "v"))
    given = [parsing.vector(" ".join(v), "a plane's vector") if v else None for v in vectors]
    if samples and any(given):
        raise hs.HyperstripError("give either --through or --origin, --u and --v, not both")
    plane = hs.Plane.through(*samples) if samples else plane_from(*given)
    if arguments.axes is not None:
        plane = plane or hs.Plane([0, 0], [1, 0], [0, 1])
        plane.names = axis_names(arguments.axes)
    with exit_on_interrupt():
        decision, regions, notes = _extract(arguments, plane, names)
    labels = class_names(decision.names, decision.classes)
    if output and kind == "geojson":
        write_atomically(output, json.dumps(decision.to_geojson(), ensure_ascii=False).encode())
    elif output and kind == "npz":
        decision.save(output)
    elif output:
        save_map(output, kind, decision.plot, None if regions is None else regions.edges)

    print(*notes, sep="\n")
    whole = sum(polygon.area for polygon in decision.polygons.values())
    for label, polygon in decision.polygons.items():
        print(
            f"{labels[label]}: {polygon.area / whole:.2%} of the box, {len(polygon.geoms)} piece(s)"
        )
    for sample, (s, t) in enumerate(plane.project(samples) if plane and samples else (), 1):
        print(f"sample {sample} lies at s = {round(s, 9) + 0:g}, t = {round(t, 9) + 0:g}")


def _extract(
    arguments: argparse.Namespace, plane: "hs.Plane | None", names: list[str] | None
) -> "tuple[hs.Decision, hs.Tessellation | None, list[str]]":
    """The decision, the linear regions if they were made, and what to say of them."""
    own = ("probes", "max_pieces") if arguments.boundary_only else ("max_cells",)
    options = {"plane": plane, "select": arguments.select, "threads": arguments.threads}
    classes = {"names": names, "rule": arguments.rule, "levels": arguments.levels}
    for name in ("probes", "max_pieces", "max_cells"):
        if (value := getattr(arguments, name)) is not None:
            if name not in own:
                needs = "does not go with" if arguments.boundary_only else "needs"
                raise hs.HyperstripError(f"--{name.replace('_', '-')} {needs} --boundary-only")
            options[name] = value
    from hyperstrip.geometry import rules
    from hyperstrip.geometry.boundex.decision import UNPROVED

    rules.parse(arguments.rule, arguments.levels)
    box = parsing.box(arguments.box, "--box")
    if arguments.boundary_only:
        decision = hs.boundex(arguments.model, box, **options | classes)
        return (
            decision,
            None,
            [f"the boundary alone, {'with every island' if decision.complete else UNPROVED}"],
        )
    skeleton = hs.skelex(arguments.model, box, **options, names=None if arguments.levels else names)
    regions = skeleton.linear_regions()
    notes = [f"{len(skeleton.cells):,} cells, {len(regions):,} linear regions"]
    if skeleton.logits_of:
        notes.append(f"these are the regions of the logits, before the final {skeleton.logits_of}")
    return hs.boundex(skeleton, **classes), regions, notes
