"""Transforms with the names and arguments of ``torchvision.transforms.v2``."""
