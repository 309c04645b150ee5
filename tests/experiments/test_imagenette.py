import shutil

import pytest
import torch
from PIL import Image
from torchvision import models, transforms

from hyperstrip import HyperstripError, compare
from hyperstrip.data import images
from hyperstrip.experiments.spec import BACKBONES, RunSpec
from hyperstrip.models import imagenette_cnn

CPU = torch.device("cpu")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Imagenette's layout, with one colour and one greyscale image in each split."""
    for split in ("train", "val"):
        for name, mode in {"n01440764": "RGB", "n02102040": "L"}.items():
            (place := tmp_path / "imagenette2-160" / split / name).mkdir(parents=True)
            Image.new(mode, (213, 160), 128).save(place / "image.JPEG")
    monkeypatch.setattr(images, "_IMAGES", {"train": 2, "val": 2})
    return tmp_path


def test_vgg19_features_are_computed_once(folder, monkeypatch):
    asked = []

    def with_random_weights(weights):
        asked.append(weights)
        network = torch.nn.Module()
        network.features = models.vgg.make_layers(models.vgg.cfgs["E"])
        return network

    monkeypatch.setattr(models, "vgg19", with_random_weights)
    (train, test), (again, _) = (images.load_imagenette(folder, "vgg19", CPU) for _ in "12")
    assert asked == [models.VGG19_Weights.IMAGENET1K_V1]
    assert train.inputs.shape == (2, 512) and test.labels.tolist() == [0, 1]
    assert torch.equal(train.inputs, again.inputs)


@pytest.mark.filterwarnings("ignore:.*(near chance|training set too)")
def test_vgg16_reads_whole_images_at_their_scale(folder, monkeypatch):
    torch.manual_seed(0)
    layers = models.vgg.make_layers(models.vgg.cfgs["D"])
    for layer in layers:
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    stored = {f"features.{name}": tensor for name, tensor in layers.state_dict().items()}
    monkeypatch.setattr("hyperstrip.models.from_the_hub", lambda _: stored)
    path = folder / "imagenette2-160/train/n01440764/image.JPEG"
    (image := Image.new("RGB", (320, 160))).paste((255, 0, 0), (0, 0, 60, 160))  # outside a crop
    image.save(path)

    run = {"seeds": 0, "epochs": 1, "data_dir": folder, "runs_dir": folder / "runs"}
    (record,) = compare(["relu"], "imagenette", backbone="vgg16", image_scale="1/4", **run).records
    assert record.spec.name.endswith("backbone=vgg16_image-scale=0.25")
    assert images.cache_path(folder, "vgg16", 0.25).exists()
    train, _ = images.load_imagenette(folder, "vgg16", CPU, image_scale=0.25)
    pixels = transforms.functional.to_tensor(Image.open(path).resize((160, 160), Image.BILINEAR))
    x = transforms.functional.normalize(pixels, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    torch.testing.assert_close(train.inputs[0], layers(x / 4).mean((1, 2)), atol=1e-4, rtol=1e-3)
    whole = imagenette_cnn("cone")
    torch.testing.assert_close(
        whole.backbone(x[None] / 4)[0], train.inputs[0], atol=1e-4, rtol=1e-3
    )
    assert [name for name, weight in whole.named_parameters() if weight.requires_grad] == [
        *("dense.weight", "dense.bias", "output.weight", "output.bias")
    ]
    with pytest.raises(HyperstripError, match="leave backbone and image_scale out"):
        RunSpec("cifar10", "relu", 10, 0, image_scale=0.25)


class BrokenOffError(Exception):
    """As an HTTP library's own errors are, it is no OSError."""


@pytest.mark.parametrize("error", [OSError, BrokenOffError])
def test_missing_weights_are_an_error_and_cache_nothing(folder, monkeypatch, error):
    def offline(*_, revision):
        assert len(revision) == 40
        raise error("no network")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(HyperstripError, match="a1_in1k could not be downloaded .no network"):
        images.load_imagenette(folder, "resnet18", CPU)
    assert not images.cache_path(folder, "resnet18").exists()


def test_a_missing_image_is_an_error(folder, monkeypatch):
    monkeypatch.setitem(images._IMAGES, "val", 3)
    with pytest.raises(HyperstripError, match="holds 2 images, not 3"):
        images.load_imagenette(folder, "resnet18", CPU)


def test_the_cache_key_covers_backbone_and_preprocessing(tmp_path, monkeypatch):
    paths = {images.cache_path(tmp_path, name, scale) for name in BACKBONES for scale in (1, 0.25)}
    weights, build, _ = images._BACKBONES["resnet18"]
    monkeypatch.setitem(images._BACKBONES, "resnet18", (weights, build, transforms.ToTensor()))
    assert len(paths | {images.cache_path(tmp_path, "resnet18")}) == 7


def test_a_half_unpacked_folder_is_unpacked_again(folder, monkeypatch):
    whole = shutil.copytree(folder / "imagenette2-160", folder / "archive")
    shutil.rmtree(folder / "imagenette2-160" / "val")

    def unpack(url, root, md5):
        shutil.copytree(whole, folder / "imagenette2-160", dirs_exist_ok=True)
        shutil.rmtree(whole)

    monkeypatch.setattr("torchvision.datasets.imagenette.download_and_extract_archive", unpack)
    for _ in range(2):
        assert len(images._images(folder, True, None)["val"]) == 2
