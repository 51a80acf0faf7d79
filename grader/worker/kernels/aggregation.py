"""Message passing and global pooling, as sparse products.

Gathering the rows of the edges' sources is one product, and summing them by target is another. They merge if
at most a constant weight is applied between them, as in SAGE, GIN and many layers that students write.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch_geometric.utils
from torch import Tensor
from torch_geometric.nn import MessagePassing, aggr
from torch_geometric.nn.pool import glob

from grader.worker.kernels import deferred
from grader.worker.kernels.expressions import Aggregation, Gather
from grader.worker.kernels.memo import read_indices
from grader.worker.kernels.sparse import SparseMatrix, build_selection_matrix

_stock_scatter, _stock_index_select = glob.scatter, MessagePassing._index_select


def gather_rows(self: MessagePassing, src: Tensor, index: Tensor) -> Tensor:
    shape = deferred.get_matrix_shape(src) if self.node_dim in (0, -2) else None
    if not shape or (indices := read_indices(index, shape[0])) is None or len(indices) < deferred.MIN_ROWS:
        return _stock_index_select(self, src, index)
    return deferred.defer(Gather(build_selection_matrix(indices, shape[0]), deferred.to_expression(src)))


def scatter(
    src: Tensor, index: Tensor, dim: int = 0, dim_size: int | None = None, reduce: str = "sum"
) -> Tensor:
    shape = (
        deferred.get_matrix_shape(src) if reduce in ("sum", "add", "mean", "max") and dim in (0, -2) else None
    )
    if not shape or (groups := read_indices(index, dim_size)) is None or len(groups) != shape[0]:
        return _stock_scatter(src, index, dim, dim_size, reduce)
    group_count = int(groups.max()) + 1 if dim_size is None else int(dim_size)
    weights = 1 / np.bincount(groups)[groups] if reduce == "mean" else np.ones(len(groups))
    aggregation = Aggregation(groups, weights, group_count)
    if reduce == "max":
        return _MaxPool.apply(src, index, aggregation.to_matrix())
    if deferred.is_pending(src):
        return deferred.defer(deferred.to_expression(src).aggregate(aggregation))
    return aggregation.to_matrix().multiply(deferred.expose_if_deferred(src))


def wrap_torch_scatter(stock_scatter: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Return torch_scatter.scatter, with a fast sum and mean of the rows of a deferred tensor."""

    def scatter_deferred(
        src: Tensor,
        index: Tensor,
        dim: int = -1,
        out: Any = None,
        dim_size: int | None = None,
        reduce: str = "sum",
    ) -> Tensor:
        is_supported = (
            deferred.is_pending(src) and src.ndim == 2 and dim in (0, -2) and index.shape == src.shape[:1]
        )
        if is_supported and out is None and reduce in ("sum", "add", "mean"):
            return scatter(src, index, dim, dim_size, reduce)
        return stock_scatter(src, index, dim, out, dim_size, reduce)

    return scatter_deferred


class _MaxPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, src: Tensor, index: Tensor, membership: SparseMatrix) -> Tensor:
        maxima: Tensor = _stock_scatter(src, index, 0, membership.pattern.shape[0], "max")
        ctx.save_for_backward(src, index, maxima)
        ctx.membership = membership
        return maxima

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        src, index, maxima = (tensor.detach() for tensor in ctx.saved_tensors)
        membership: SparseMatrix = ctx.membership
        is_maximum = maxima.index_select(0, index).eq_(src)
        # Ties share the gradient. torch counts its initial value of zero as a tie.
        tie_counts = membership.compute_product(False, is_maximum) + (maxima == 0)
        return (gradient / tie_counts).index_select(0, index).mul_(is_maximum), None, None


REPLACEMENTS: list[tuple[object, str, object]] = [
    (MessagePassing, "_index_select", gather_rows),
    *((owner, "scatter", scatter) for owner in (glob, aggr.base, torch_geometric.utils)),
]
