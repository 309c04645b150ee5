"""CIFAR-10, Imagenette, and a user's own data."""
