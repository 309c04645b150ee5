"""The plain networks are those that training runs."""

import pytest
import torch
from torch import nn

import hyperstrip as hs
from hyperstrip import models
from hyperstrip.support.files import BOOK_DATA
from hyperstrip_book.trained import load_cnn

PIXELS = torch.randint(256, (3, 32, 32, 3), generator=torch.Generator().manual_seed(0))
IMAGES = PIXELS.permute(0, 3, 1, 2) / 255


@pytest.mark.parametrize("name", ["relu", "Cone", "identity"])
def test_the_shipped_weights_give_the_trained_networks_logits(name):
    trained = load_cnn(BOOK_DATA / f"networks/cifar10/{name.lower()}_width=10_seed=0.safetensors")
    net = models.cifar10_cnn(name, pretrained="true")
    torch.testing.assert_close(net(IMAGES), trained.model(PIXELS), atol=1e-4, rtol=1e-4)
    net(IMAGES).sum().backward()
    assert all(weight.grad.any() for weight in net.parameters())


@pytest.mark.parametrize(("activation", "width"), [("cone", 32), ("gelu", 10), (nn.ReLU, 10)])
def test_weights_that_we_lack_are_refused(activation, width):
    with pytest.raises(hs.HyperstripError, match="ship no weights for .* only for 'relu', 'cone'"):
        models.cifar10_cnn(activation, width, pretrained=True)


def test_a_new_network_starts_as_keras_would():
    net = models.cifar10_cnn(nn.Softsign, "32", dropout=0)
    assert net.training and net.dropout.p == 0 and net.output.in_features == 32
    for name, weight in net.named_parameters():
        if name.endswith("bias"):
            assert not weight.any()
        else:
            bound = (6 / (sum(weight.shape[:2]) * weight[0, 0].numel())) ** 0.5
            assert 0.9 * bound < weight.abs().max() <= bound


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_it_can_be_scripted_exported_and_mapped():
    net = models.cifar10_cnn("cone", pretrained=True)
    for form in (torch.jit.script(net), torch.export.export(net, (IMAGES,)).module()):
        torch.testing.assert_close(form(IMAGES), net(IMAGES))
    line = hs.skelex_line(net, IMAGES[0], torch.lerp(*IMAGES[:2], 0.001))
    assert line.evaluate(0)[0] == pytest.approx(net(IMAGES[:1])[0].tolist(), abs=1e-4)
