"""Cut the unit square into a network's activation regions.

One tessellation serves a whole layer, and it holds the layer's pre-activations at its
vertices. A step takes a batch of cells to the next layer and cuts them there. Steps run
depth first, so memory holds the output and a few batches for each layer.
"""

import time
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace

import numpy as np
from tqdm import tqdm

from hyperstrip.errors import HyperstripError
from hyperstrip.geometry import kernels
from hyperstrip.geometry.mesh import Mesh, concatenate
from hyperstrip.geometry.network import IDENTITY, Floats, Network

_BATCH_BYTES = 2**22  # of vertex values; about what a processor's cache holds
_TURN_SECONDS = 0.03  # between two checks of the cell limit, the progress bar and Ctrl-C


@dataclass(frozen=True, eq=False)
class _Batch:
    """Cells that are still to be cut in `layer`.

    A cell's tag is the first layer in which it parts from the cell before it.
    """

    place: tuple[int, ...]  # sorts batches into the order of their cells
    layer: int
    mesh: Mesh
    arrived: bool  # whether the mesh's values are this layer's already, or the previous one's


def activation_regions(
    network: Network, tolerances: list[Floats], max_cells: int, threads: int, progress: bool
) -> Mesh:
    """The cells of [-1, 1]^2, with the outputs as their values, the same for any `threads`."""
    square = np.array([[-1.0, -1], [1, -1], [1, 1], [-1, 1]])
    start = Mesh(square, square, np.arange(4), np.array([0, 4]), np.zeros(1, np.int64))
    engine = _Engine(network, tolerances)
    done, pending = engine.take_turn([_Batch((), 0, start, False)])
    cells = sum(len(batch.mesh) for batch in done)
    running: set[Future[tuple[list[_Batch], list[_Batch]]]] = set()
    layout = "{percentage:3.0f}% of the box|{bar}| {elapsed}<{remaining}{postfix}"
    whole = _area(start) + 1e-3  # a kernel that compiles here does not count toward the delay
    with (
        ThreadPoolExecutor(threads) as pool,
        tqdm(total=whole, bar_format=layout, delay=2, leave=False, disable=not progress) as bar,
    ):
        while True:
            if cells + sum(len(batch.mesh) for batch in pending) > max_cells:
                raise HyperstripError(
                    f"the network has more than max_cells = {max_cells:,} cells in this box. "
                    "Choose a smaller box, or raise max_cells."
                )
            while pending and len(running) < threads:
                running.add(pool.submit(engine.take_turn, [pending.pop()]))
            if not running:
                return concatenate([batch.mesh for batch in sorted(done, key=lambda b: b.place)])
            ended, running = wait(running, return_when=FIRST_COMPLETED)
            for finished, left in (future.result() for future in ended):
                done += finished
                pending += left
                cells += sum(len(batch.mesh) for batch in finished)
                bar.set_postfix_str(f"{cells:,} cells", refresh=False)
                bar.update(sum(_area(batch.mesh) for batch in finished) if progress else 0)


def _area(mesh: Mesh) -> float:
    return kernels.measure(mesh.points, mesh.corners, mesh.offsets)[0].sum()


@dataclass(frozen=True)
class _Engine:
    network: Network
    tolerances: list[Floats]

    def take_turn(self, stack: list[_Batch]) -> tuple[list[_Batch], list[_Batch]]:
        """Work for a moment; returns the batches that reached the output, and the rest."""
        deadline, finished = time.monotonic() + _TURN_SECONDS, []
        while stack and time.monotonic() < deadline:
            batch = stack.pop()
            if batch.layer == len(self.network.layers) - 1:
                finished.append(replace(batch, mesh=self._arrive(batch, spare=False)[0]))
            else:
                stack += reversed(list(self._cut(batch)))
        return finished, stack

    def _capacity(self, layer: int) -> int:
        return max(64, _BATCH_BYTES // (8 * max(64, len(self.network.layers[layer].bias))))

    def _arrive(self, batch: _Batch, spare: bool) -> tuple[Mesh, int]:
        """The batch with its layer's pre-activations, and how many rows its vertices fill."""
        mesh, layer = batch.mesh, self.network.layers[batch.layer]
        rows, corners = kernels.renumber(mesh.corners, len(mesh.points))
        capacity = max(self._capacity(batch.layer), 3 * len(rows)) if spare else len(rows)
        points, values = np.empty((capacity, 2)), np.empty((capacity, len(layer.bias)))
        points[: len(rows)] = mesh.points.take(rows, axis=0)
        if batch.arrived:
            values[: len(rows)] = mesh.values.take(rows, axis=0)
        else:
            function, tolerance = IDENTITY, np.zeros(2)
            if batch.layer:
                function = self.network.layers[batch.layer - 1].activation
                tolerance = self.tolerances[batch.layer - 1]
            weight, kernel = layer.weight, kernels.dense_layer
            if not isinstance(weight, np.ndarray):
                weight, kernel = (weight.data, weight.indices, weight.indptr), kernels.sparse_layer
            kernel(mesh.values, rows, function.arrays, tolerance, weight, layer.bias, values)
        return Mesh(points, values, corners, mesh.offsets, mesh.tags), len(rows)

    def _cut(self, batch: _Batch) -> Iterator[_Batch]:
        """The finished cells, as batches for the next layer, then those that did not fit."""
        mesh, used = self._arrive(batch, spare=True)
        depth = batch.layer
        breakpoints = self.network.layers[depth].activation.arrays[0]
        cells = mesh.corners, mesh.offsets
        _, corners, offsets, parents, finished = kernels.cut(
            mesh.points, mesh.values, used, cells, breakpoints, self.tolerances[depth]
        )
        tags = np.where(np.diff(parents, prepend=-1), mesh.tags[parents], depth)
        parts = (0, finished, depth + 1), (finished, len(parents), depth)
        for begin, end, layer in parts:
            size = self._capacity(layer) // (3 if layer > depth else 8)
            for first in range(begin, end, size):
                last = min(first + size, end)
                own = corners[offsets[first] : offsets[last]]
                starts = offsets[first : last + 1] - offsets[first]
                part = Mesh(mesh.points, mesh.values, own, starts, tags[first:last])
                if layer == depth:  # a copy, so that a long wait does not hold the whole buffer
                    part = part.select(np.ones(len(part), bool))
                yield _Batch((*batch.place, first), layer, part, arrived=layer == depth)
