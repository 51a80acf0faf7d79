"""Dropout that uses cheaper random bits, and only the non-zero entries of a sparse input.

A training run gets these masks with or without the other kernels, so both make the same updates.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from grader.worker.kernels import deferred
from grader.worker.kernels.expressions import Masked, Scaled, SparseConstant, create_mask
from grader.worker.kernels.sparse import SparseMatrix
from grader.worker.kernels.sparse_inputs import get_sparse_form

MIN_ENTRIES = 10_000

_stock_dropout = F.dropout
_generator = np.random.Generator(np.random.SFC64(0))
_generator_state = dict(_generator.bit_generator.state)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    if deferred.is_pending(input) and (not training or p == 0) and 0 <= p <= 1:
        return input
    shape = deferred.get_matrix_shape(input) if training and isinstance(p, float) else None
    if not (shape and 0.001 < p < 0.999 and shape[0] * shape[1] >= MIN_ENTRIES):
        return _stock_dropout(input, p, training, inplace)
    is_pending, scale = deferred.is_pending(input), 1 / (1 - p)
    if not (is_pending or inplace) and (matrix := get_sparse_form(deferred.expose_if_deferred(input))):
        values = matrix.values * np.float32(scale) * _draw_kept_entries(len(matrix.values), p)
        return deferred.defer(SparseConstant(SparseMatrix(matrix.pattern, values)))
    is_kept = _draw_kept_entries(shape[0] * shape[1], p).reshape(shape)
    if not is_pending:
        mask = create_mask(is_kept).mul_(scale)
        return input.mul_(mask) if inplace else input * mask
    return deferred.defer(
        Scaled(Masked(deferred.to_expression(input), is_kept), scale), input if inplace else None
    )


def dropout_eagerly(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Apply the same masks, in a process without the other kernels."""
    output: Tensor = deferred.expose_if_deferred(dropout(input, p, training, inplace))
    return output


def _draw_kept_entries(entry_count: int, p: float) -> np.ndarray:
    """Return independent booleans, each False with probability p.

    The generator's state is drawn from torch's generator, so torch.manual_seed applies.
    """
    # Setting the state is several times as fast as seeding a new generator.
    _generator_state["state"]["state"] = torch.randint(-(2**63), 2**63 - 1, (4,)).numpy().view(np.uint64)
    _generator.bit_generator.state = _generator_state
    if p == 0.5:
        return np.unpackbits(_draw_bytes(entry_count // 8 + 1), count=entry_count).view(bool)
    draws = _draw_bytes(entry_count)
    threshold = int(p * 256)
    is_kept = draws >= threshold
    # One byte gives p rounded down to a multiple of 1/256. A Poisson process drops the remainder.
    remainder_rate = np.log((1 - threshold / 256) / (1 - p))
    is_kept[_generator.integers(entry_count, size=_generator.poisson(remainder_rate * entry_count))] = False
    return is_kept


def _draw_bytes(byte_count: int) -> np.ndarray:
    return _generator.bit_generator.random_raw(byte_count // 8 + 1).view(np.uint8)[:byte_count]


REPLACEMENTS: list[tuple[object, str, object]] = [(F, "dropout", dropout)]
