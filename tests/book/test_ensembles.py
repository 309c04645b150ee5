from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn import functional

from hyperstrip import HyperstripError
from hyperstrip_book import store, toy, trained
from hyperstrip_book.trained import SKELEX_RECIPE, STRIP_RECIPE, train_ensemble


def test_a_seed_in_an_ensemble_trains_like_an_ordinary_model():
    data, recipe = toy.two_strips(), replace(STRIP_RECIPE, epochs=20)
    model = train_ensemble(data, [3], "cone", 3, replace(recipe, epochs=0))[2].requires_grad_()
    optimizer = torch.optim.Adam(model.parameters(), recipe.learning_rate)
    x, labels = torch.tensor(data.points), torch.tensor(data.labels).double()
    for _ in range(recipe.epochs):
        optimizer.zero_grad()
        functional.binary_cross_entropy_with_logits(model(x)[:, 0], labels).backward()
        optimizer.step()
    together = train_ensemble(data, [3], "cone", 3, recipe)[2]
    torch.testing.assert_close(together(x), model(x), atol=1e-3, rtol=0)


def test_only_cones_solve_xor_when_trained_afresh():
    recipe = replace(STRIP_RECIPE, epochs=300, bare=True)

    def solved(name):
        return (train_ensemble(toy.xor(), [1], name, 30, recipe).accuracy(toy.xor()) == 1).sum()

    assert solved("parabolic-cone") > solved("cone") > solved("relu") == solved("tanh") == 0


def test_the_skelex_recipe_learns_balance_scale():
    data = toy.balance_scale(2)
    assert train_ensemble(data, [10, 10], "relu", 2, SKELEX_RECIPE).accuracy(data).min() > 0.95


def test_balance_scale_has_the_uci_class_counts():
    data = toy.balance_scale()
    assert np.bincount([*data.labels, *data.test_labels]).tolist() == [288, 288, 49]
    assert (len(data.points), len(data.test_points)) == (500, 125)


def test_saved_networks_come_back_whole_and_damage_is_named(tmp_path):
    saved = train_ensemble(toy.xor(), [2, 3], "abs", 2, replace(STRIP_RECIPE, epochs=1))
    trained.save_ensemble(path := tmp_path / "networks.safetensors", saved, {})
    loaded = trained.load_ensemble(path)
    assert (loaded.activation, loaded.recipe) == (saved.activation, saved.recipe)
    torch.testing.assert_close(loaded[1].state_dict(), saved[1].state_dict(), rtol=0, atol=0)
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(HyperstripError, match="cannot read the networks"):
        trained.load_ensemble(path)


def test_stored_networks_are_those_of_this_very_data(tmp_path):
    p = SimpleNamespace(runs_dir=None, retrain=False, trials=1, first_seed=0, device="cpu")
    data, recipe = toy.xor(), trained.STRIP_RECIPE
    assert len(store.load_networks(data, [1], "cone", recipe, p)) == 1
    swapped = replace(data, labels=1 - data.labels, test_labels=1 - data.labels)
    with pytest.raises(HyperstripError, match="retrain"):
        store.load_networks(swapped, [1], "cone", recipe, p)
    p.runs_dir, p.retrain, recipe = tmp_path, True, replace(recipe, epochs=300)
    for version in (data, swapped, data):
        assert store.load_networks(version, [8], "relu", recipe, p).accuracy(version) == 1
