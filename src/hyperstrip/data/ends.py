"""A trained model's first and last layers, which know its data's columns, scale and labels."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from hyperstrip.errors import HyperstripError

#: Fractional pixel values that all lie below this were scaled to 0 to 1, or normalised.
_DIMMEST = 4


class Inputs(nn.Module):
    """A trained model's first layer. It checks its inputs, and prepares them as training did."""

    divisor: Tensor
    offsets: Tensor

    def __init__(
        self,
        example: Tensor,
        any_size: bool,
        columns: tuple[str, ...] | None = None,
        divisor: int = 1,
        offsets: Tensor | None = None,
    ) -> None:
        """The example is one input, as the next layer takes it."""
        super().__init__()
        self.shape, self.any_size, self.columns = tuple(example.shape), any_size, columns
        self.scales, self.shifts = divisor != 1, offsets is not None
        self.takes_bytes = self.scales or example.dtype == torch.uint8
        self.takes_indices = example.dtype in (torch.int32, torch.int64)
        self.register_buffer("divisor", torch.tensor(float(divisor)), persistent=False)
        offsets = torch.zeros(()) if offsets is None else offsets.clone()
        self.register_buffer("offsets", offsets, persistent=False)

    def __call__(self, x: Any) -> Tensor:
        """All that looks at the values is here, so that `forward` can be scripted and traced."""
        if isinstance(x, torch.fx.Proxy) or torch.compiler.is_compiling() or torch.jit.is_tracing():
            return super().__call__(x)
        x = self._as_batch(x if isinstance(x, Tensor) else self._as_tensor(x))
        if not (is_in_torch_dispatch_mode() or torch._C._functorch.is_batchedtensor(x)):
            self.check_values(x)
        if self.takes_indices and not x.is_floating_point():
            return super().__call__(x)
        return super().__call__(x if self.shifts else x.to(self.divisor.dtype))

    def forward(self, x: Tensor) -> Tensor:
        if self.shifts:
            return (x - self.offsets).to(self.divisor.dtype)
        return x / self.divisor if self.scales else x

    def _as_tensor(self, x: Any) -> Tensor:
        rows = self._in_order(x) if self.columns and hasattr(x, "keys") else x
        try:
            array = np.asarray(rows.toarray() if hasattr(rows, "toarray") else rows)
            array = np.array(array, None if array.dtype.kind in "iu" else np.float64)
        except (TypeError, ValueError) as error:
            raise HyperstripError(
                f"the inputs must be numbers, with none missing: {error}"
            ) from None
        return torch.from_numpy(array).to(self.divisor.device)

    def _as_batch(self, x: Tensor) -> Tensor:
        if x.dim() == 1 and self.shape == (1,):
            return x[:, None]
        batch = x[None] if x.dim() == len(self.shape) else x
        if batch.shape[1:] == self.shape or self.any_size and batch.dim() == len(self.shape) + 1:
            return batch
        raise HyperstripError(
            f"the model takes inputs of shape (n, {', '.join(map(str, self.shape))}), "
            f"not {tuple(x.shape)}"
        )

    def check_values(self, x: Tensor) -> None:
        for row, place in (~x.isfinite()).flatten(1).nonzero()[:1].tolist():
            where = f", column {self.columns[place]!r}" if self.columns else ""
            raise HyperstripError(f"the inputs hold NaN or infinity, in row {row}{where}")
        if self.takes_bytes and (x.double().frac() != 0).any() and x.abs().max() < _DIMMEST:
            raise HyperstripError(
                "the model takes pixel values from 0 to 255, and these look scaled. Multiply "
                "values from 0 to 1 by 255."
            )
        if not self.takes_bytes and x.dtype == torch.uint8 and x.dim() > 2:
            raise HyperstripError(
                "the model was trained on floats, and these images are bytes. Scale them as the "
                "training images were."
            )

    def _in_order(self, table: Any) -> np.ndarray:
        names, columns = [str(name) for name, _ in table.items()], [c for _, c in table.items()]
        ordered = []
        for name in self.columns or ():
            if (count := names.count(name)) != 1:
                raise HyperstripError(f"the table needs one column {name!r}, and has {count}")
            try:
                ordered.append(np.array(columns[names.index(name)], np.float64))
            except (TypeError, ValueError) as error:
                raise HyperstripError(f"the column {name!r} must hold numbers: {error}") from None
        return np.column_stack(ordered)


class Labels(nn.Identity):
    """A trained model's last layer. It only knows what each output stands for."""

    def __init__(self, labels: tuple[str, ...] | None) -> None:
        super().__init__()
        self.labels = labels
