"""Finds the sparse form of a wide, constant and mostly zero input, such as a bag of words."""

import numpy as np
import torch
from torch import Tensor

from grader.worker.kernels.memo import TensorCache, copy_to_numpy
from grader.worker.kernels.sparse import SparseMatrix, SparsityPattern

MIN_COLUMNS = 500
MAX_DENSITY = 0.2

_sparse_forms: TensorCache[SparseMatrix | bool] = TensorCache()


def get_sparse_form(x: Tensor) -> SparseMatrix | None:
    """Return x as a sparse matrix, or None."""
    if x.requires_grad or x.shape[1] < MIN_COLUMNS:
        return None
    if (form := _sparse_forms.get(x)) is None:
        form = _sparse_forms.put(x, _convert_to_sparse(x))
    return form if isinstance(form, SparseMatrix) else None


def _convert_to_sparse(x: Tensor) -> SparseMatrix | bool:
    is_nonzero = x.bool().numpy()
    if not 0 < np.count_nonzero(is_nonzero) <= MAX_DENSITY * x.numel():
        return False
    positions = np.flatnonzero(is_nonzero)
    values = copy_to_numpy(x.take(torch.from_numpy(positions)))
    rows, columns = np.divmod(positions, x.shape[1])
    return SparseMatrix(SparsityPattern(rows, columns, (len(x), x.shape[1])), values)
