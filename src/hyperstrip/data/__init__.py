"""Data sets: 2-D toy sets, CIFAR-10 and Imagenette."""
