"""Part of a made-up example solution: what the two node models share."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

from torch import Tensor, nn


@dataclass(frozen=True)
class StackSpec:
    input_dim: int
    hidden_dim: int
    output_dim: int
    num_layers: int
    dropout: float

    def __post_init__(self) -> None:
        if self.num_layers < 1:
            raise ValueError(f"num_layers must be positive, got {self.num_layers}")

    @property
    def shapes(self) -> list[tuple[int, int]]:
        inner = [self.hidden_dim] * (self.num_layers - 1)
        return list(pairwise([self.input_dim, *inner, self.output_dim]))


class LayerStack(nn.Module):
    """Subclasses say how to make a layer and how to call it."""

    def __init__(self, spec: StackSpec) -> None:
        super().__init__()
        self.spec = spec
        self.layers = nn.ModuleList(self.make_layer(*shape) for shape in spec.shapes)
        self.between = nn.Sequential(nn.ReLU(), nn.Dropout(spec.dropout))

    def make_layer(self, fan_in: int, fan_out: int) -> nn.Module:
        raise NotImplementedError

    def call_layer(self, layer: nn.Module, x: Tensor, edge_index: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        *body, last = self.layers
        for layer in body:
            x = self.between(self.call_layer(layer, x, edge_index))
        return self.call_layer(last, x, edge_index)
