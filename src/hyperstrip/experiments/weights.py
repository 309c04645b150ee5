"""The model that a run has trained, from its last checkpoint."""

from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from hyperstrip.data.ends import Inputs, Labels
from hyperstrip.errors import HyperstripError
from hyperstrip.experiments.fast import ConvTrunk
from hyperstrip.experiments.own.claims import refuse_changes
from hyperstrip.experiments.own.code import UserCode
from hyperstrip.experiments.own.trials import try_out
from hyperstrip.experiments.records import Record, checkpoint_path, read_checkpoint
from hyperstrip.support.defaults import new_tensors_on_cpu


def trained_model(record: Record, folder: Path, given: Mapping[str, Any], device: str) -> nn.Module:
    """On the CPU, or on the device if it runs only there.

    `given` holds the user's code and data, which must be as they were.
    """
    spec, checkpoint = record.spec, read_checkpoint(folder, record.spec)
    if checkpoint is None or checkpoint.record.history != record.history:
        raise HyperstripError(
            f"the final weights of {spec.name} are not in {checkpoint_path(folder, spec).parent}. "
            "Train it again, in another runs_dir and with book=False."
        )
    if record.status == "diverged" or not checkpoint.whole:
        cause = "diverged" if checkpoint.whole else "changed something outside its state_dict"
        raise HyperstripError(f"the model of {spec.name} {cause}, so it cannot be restored")
    for name in map(str, (spec.dataset, spec.activation, spec.trunk_activation, spec.model)):
        if name.startswith("own:") and name not in given:
            raise HyperstripError(
                f"a record does not hold {name}. Call compare as before, which trains nothing "
                "again, and take the model from its results."
            )
    with new_tensors_on_cpu():
        code = UserCode.of([spec], given)
        try:
            fingerprints, device = try_out(code, spec, "cpu") if spec.own else {}, "cpu"
        except HyperstripError as error:
            if not any(key.endswith(" on cuda") for key in record.fingerprints):
                raise
            if device == "cpu":
                raise HyperstripError(
                    f"the code of {spec.name} runs only on a GPU. Call compare as before, with its "
                    "device, which trains nothing again, and take the model from its results."
                ) from error
            fingerprints = try_out(code, spec, device)
        refuse_changes([record], fingerprints, folder)
        data = code.data.get(spec.dataset)
        example = data.train.inputs[:1] if data else code.tasks[spec.dataset].example()
        model = code.model(spec, example.shape[1:], torch.device(device))
        model.load_state_dict(checkpoint.model)
        # A user's model may take images or sequences of any size.
        shape = example[0], bool(spec.model) and example.dim() > 2 and bool(data)
        first = Inputs(*shape, data.columns, data.divisor, data.offsets) if data else Inputs(*shape)
        last = Labels(data.labels if data else None)
        layers = OrderedDict(inputs=first.to(device), **dict(model.named_children()), labels=last)
        model = nn.Sequential(layers)
    for layer in model.modules():
        if isinstance(layer, ConvTrunk):
            layer.bf16 = False
    return model.eval().requires_grad_(False)
