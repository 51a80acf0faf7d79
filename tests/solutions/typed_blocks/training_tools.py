# Made-up solution. Style: the typed helper module of the lab.py beside it.
from __future__ import annotations

import math
from dataclasses import dataclass, field, fields

from torch import Tensor, nn


@dataclass(frozen=True)
class TrainSettings:
    lr: float
    epochs: int
    weight_decay: float = 0.0
    patience: int = 30

    @classmethod
    def from_config(cls, config: dict) -> TrainSettings:
        return cls(**{f.name: config[f.name] for f in fields(cls) if f.name in config})


@dataclass
class EarlyStopping:
    """Remembers the best weights, and says when the score has stopped rising."""

    patience: int
    best: float = -math.inf
    waited: int = 0
    weights: dict[str, Tensor] = field(default_factory=dict)

    def should_stop(self, score: float, model: nn.Module) -> bool:
        if score > self.best:
            self.best, self.waited = score, 0
            self.weights = {name: value.detach().clone() for name, value in model.state_dict().items()}
            return False
        self.waited += 1
        return self.waited >= self.patience

    def restore(self, model: nn.Module) -> None:
        model.load_state_dict(self.weights)
