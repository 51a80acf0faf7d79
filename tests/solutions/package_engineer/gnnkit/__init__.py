"""Part of a made-up example solution: building blocks for lab.py."""

import logging

from .layers import LayerStack, StackSpec
from .spectral import positional_encodings
from .training import BestCheckpoint, TrainSettings, evaluating, optimisation_step

__all__ = [
    "BestCheckpoint",
    "LayerStack",
    "StackSpec",
    "TrainSettings",
    "evaluating",
    "optimisation_step",
    "positional_encodings",
]

logging.getLogger(__name__).addHandler(logging.NullHandler())
