"""A simulation of two CUDA cards, in every Python process that has this folder on its PYTHONPATH.

Tensors stay on the CPU, and their storage is tagged with a card. As on real cards, it is an error
to mix devices or to make an array of a card's tensor, and each card has a generator that starts
from a random seed. A process that would open a CUDA context appends its id to the file that
SIMULATED_CONTEXTS names.

It shows where tensors go. It shows nothing of a real card's kernels, memory or speed.
"""

import functools
import os
import weakref
from pathlib import Path
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

# Or hyperstrip would take these functions for a user's code, and fingerprint the generators.
__name__ = "torch.simulated_cuda"

CARDS = 2
CONSTRUCTORS = "tensor as_tensor ones zeros empty full eye arange linspace empty_like"
RANDOM_CONSTRUCTORS = "rand randn randint randperm"
INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")

cards_of_storages = weakref.WeakKeyDictionary()
cards_of_generators = {}
generators = [torch.Generator() for _ in range(CARDS)]
for generator in generators:
    generator.seed()
cuda = SimpleNamespace(in_use=False)
real_device, real_to = torch._C.TensorBase.device.__get__, Tensor.to


class Generator(torch.Generator):
    """One that is made for a card draws only there."""

    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        if card_named(device) is not None:
            open_context()
            cards_of_generators[self._cdata] = card_named(device), self  # which keeps that address


def generator_for(card, given):
    if given is None:
        return generators[card]
    if cards_of_generators.get(given._cdata, [None])[0] != card:
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
    return given


def open_context():
    if not cuda.in_use:
        cuda.in_use = True
        with Path(os.environ["SIMULATED_CONTEXTS"]).open("a") as log:
            print(os.getpid(), file=log)


def storage_of(tensor):
    with torch._C.DisableTorchFunction():
        return torch._C.TensorBase.untyped_storage(tensor)


def card_of(tensor):
    """None for the CPU."""
    try:
        return cards_of_storages.get(storage_of(tensor))
    except (RuntimeError, NotImplementedError):  # it has no storage
        return None


def card_named(device):
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    return (device.index or 0) if device.type == "cuda" else None


def place(tensor, card):
    if card is None:
        cards_of_storages.pop(storage_of(tensor), None)
    else:
        open_context()
        cards_of_storages[storage_of(tensor)] = card
    return tensor


def device_of(tensor):
    card = card_of(tensor)
    return real_device(tensor) if card is None else torch.device("cuda", card)


def to(tensor, *arguments, **options):
    device = options.pop("device", None)
    if arguments and isinstance(arguments[0], Tensor):
        device, arguments = arguments[0].device, [arguments[0].dtype]
    elif arguments and isinstance(arguments[0], str | torch.device | None):
        device, *rest = arguments
        arguments = [entry for entry in rest if isinstance(entry, torch.dtype)]
    if device is not None and torch.device(device).type == "meta":
        return real_to(tensor, device, *arguments, **options)
    if device is None or card_named(device) == card_of(tensor):
        return real_to(tensor, *arguments, **options) if arguments or options else tensor
    return place(real_to(tensor, "cpu", *arguments, **options | {"copy": True}), card_named(device))


def only_on_the_cpu(method):
    @functools.wraps(method)
    def checked(tensor, *arguments, **options):
        if card_of(tensor) is not None:
            raise TypeError(f"can't convert {tensor.device} device type tensor to numpy")
        return method(tensor, *arguments, **options)

    return checked


def on_any_device(constructor, random):
    @functools.wraps(constructor)
    def construct(*arguments, **options):
        if options.get("device") is None:
            return constructor(*arguments, **options)
        if (card := card_named(options["device"])) is not None:
            options["device"] = "cpu"
            if random:
                options["generator"] = generator_for(card, options.get("generator"))
        return place(constructor(*arguments, **options), card)

    return construct


class Cards(TorchDispatchMode):
    """Checks each operator's devices, and leaves its results on the card of its arguments."""

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        options, name = options or {}, operator.overloadpacket.__name__
        tensors = [leaf for leaf in tree_leaves((arguments, options)) if isinstance(leaf, Tensor)]
        cards = set(map(card_of, tensors)) - {None}
        if not cards or name == "copy_":
            return operator(*arguments, **options)
        card = min(cards)
        if name in INDEXING:  # indices may stay on the CPU
            mixed = card_of(arguments[0]) is None
        else:  # and so may single numbers
            mixed = any(card_of(t) != card and t.dim() and t.numel() for t in tensors)
        if mixed or len(cards) > 1:
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")
        if any(argument.name == "generator" for argument in operator._schema.arguments):
            options = options | {"generator": generator_for(card, options.get("generator"))}
        result = operator(*arguments, **options)
        for leaf in tree_leaves(result):
            if isinstance(leaf, Tensor):
                place(leaf, card)
        return result


def opening(answer):
    """A question that torch can answer only once it has started CUDA."""

    def ask(*_):
        open_context()
        return answer

    return ask


def seed_cards(seed):
    for generator in generators:
        generator.manual_seed(seed)


Tensor.device = property(device_of)
Tensor.is_cuda = property(lambda tensor: tensor.device.type == "cuda")
Tensor.is_cpu = property(lambda tensor: tensor.device.type == "cpu")
Tensor.to = to
Tensor.cpu = lambda tensor: to(tensor, "cpu")
Tensor.cuda = lambda tensor, device="cuda": to(tensor, device or "cuda")
Tensor.numpy, Tensor.__array__ = map(only_on_the_cpu, (Tensor.numpy, Tensor.__array__))
for name in (*CONSTRUCTORS.split(), *RANDOM_CONSTRUCTORS.split()):
    setattr(torch, name, on_any_device(getattr(torch, name), name in RANDOM_CONSTRUCTORS.split()))
real_one_hot = torch.nn.functional.one_hot  # it makes its result out of the mode's sight
torch.nn.functional.one_hot = lambda x, classes=-1: real_one_hot(x.cpu(), classes).to(x.device)

torch.Generator = Generator
torch.cuda.device_count = lambda: CARDS
torch.cuda.is_initialized = lambda: cuda.in_use
torch.cuda.current_device = opening(0)
torch.cuda.get_device_capability = opening((7, 5))
torch.cuda.get_device_name = opening("simulated card")
torch.cuda.get_rng_state = lambda device: generators[card_named(device)].get_state()
torch.cuda.set_rng_state = lambda state, device: generators[card_named(device)].set_state(state)
torch.cuda.manual_seed_all = seed_cards
torch.accelerator.current_accelerator = lambda check_available=False: torch.device("cuda")
torch.accelerator.current_stream = opening(SimpleNamespace(is_capturing=lambda: False))
Cards().__enter__()
