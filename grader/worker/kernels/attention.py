"""GATConv's weighted sum over neighbors, as one sparse product for all heads, without a message per edge."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.nn import GATConv, MessagePassing

from grader.worker.kernels.gcn import is_plain_sum
from grader.worker.kernels.memo import cache_by_content, copy_to_numpy, is_plain_matrix, read_edges
from grader.worker.kernels.sparse import SparseMatrix, SparsityPattern

MIN_HEAD_WIDTH = 16  # below it, the product is no faster than the messages


def propagate(self: GATConv, edge_index: Any, size: Any = None, **kwargs: Any) -> Tensor:
    if type(self) is GATConv and is_plain_sum(self) and size is None:
        x, target_x = kwargs["x"]
        rows, weights = x.flatten(0, 1), kwargs["alpha"].reshape(1, -1)
        is_supported = (
            x is target_x
            and x.shape[2] >= MIN_HEAD_WIDTH
            and is_plain_matrix(rows)
            and is_plain_matrix(weights)
        )
        if is_supported and (edges := read_edges(edge_index, len(x))) is not None:
            pattern = _build_pattern(edges, len(x), self.heads)
            return _WeightedProduct.apply(pattern, weights[0], rows).view(x.shape)
    return MessagePassing.propagate(self, edge_index, size, **kwargs)


@cache_by_content
def _build_pattern(edges: np.ndarray, node_count: int, head_count: int) -> SparsityPattern:
    """Return the pattern of the graph in which each head has its own copy of each node."""
    rows, columns = ((nodes[:, None] * head_count + np.arange(head_count)).ravel() for nodes in edges[::-1])
    return SparsityPattern(rows, columns, (node_count * head_count,) * 2)


class _WeightedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: SparsityPattern, values: Tensor, dense: Tensor) -> Tensor:
        ctx.matrix = SparseMatrix(pattern, copy_to_numpy(values))
        ctx.save_for_backward(dense)
        return ctx.matrix.compute_product(False, dense)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Any:
        (dense,), pattern = ctx.saved_tensors, ctx.matrix.pattern
        products = gradient.index_select(0, torch.from_numpy(pattern.rows))
        products *= dense.index_select(0, torch.from_numpy(pattern.columns))
        return None, products @ products.new_ones(dense.shape[1]), ctx.matrix.compute_product(True, gradient)


REPLACEMENTS: list[tuple[object, str, object]] = [(GATConv, "propagate", propagate)]
