"""Part of a made-up example solution: settings, modes and checkpoints."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields

import torch
from torch import nn

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainSettings:
    lr: float = 0.01
    weight_decay: float = 0.0
    epochs: int = 100

    @classmethod
    def from_mapping(cls, config: Mapping) -> TrainSettings:
        known = {item.name for item in fields(cls)}
        return cls(**{key: value for key, value in config.items() if key in known})

    def optimiser_for(self, model: nn.Module) -> torch.optim.Optimizer:
        return torch.optim.Adam(model.parameters(), lr=self.lr, weight_decay=self.weight_decay)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Evaluation mode without gradients. The caller's mode comes back afterwards."""
    was_training = model.training
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        model.train(was_training)


@contextmanager
def optimisation_step(optimiser: torch.optim.Optimizer) -> Iterator[None]:
    """Call backward() inside."""
    optimiser.zero_grad()
    yield
    optimiser.step()


@dataclass
class BestCheckpoint:
    """Restores the best weights that it was offered when the block ends."""

    model: nn.Module
    score: float = -math.inf
    state: dict = field(default_factory=dict, repr=False)

    def offer(self, score: float) -> None:
        if score > self.score:
            self.score = score
            self.state = {name: value.clone() for name, value in self.model.state_dict().items()}

    def __enter__(self) -> BestCheckpoint:
        return self

    def __exit__(self, error_type, error, traceback) -> None:
        if error_type is None and self.state:
            log.info("restoring the weights that scored %.3f", self.score)
            self.model.load_state_dict(self.state)
