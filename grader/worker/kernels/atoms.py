"""OGB's atom encoder, as a sparse product with the embeddings of the distinct atom types."""

import numpy as np
import torch
from ogb.graphproppred.mol_encoder import AtomEncoder
from torch import Tensor, nn

from grader.worker.kernels.deferred import defer
from grader.worker.kernels.expressions import Constant, Gather
from grader.worker.kernels.memo import TensorCache, copy_to_numpy, is_plain_matrix
from grader.worker.kernels.sparse import SparseMatrix, build_selection_matrix

_stock_encoder_forward = AtomEncoder.forward
_factorizations: TensorCache[tuple[tuple[int, ...], SparseMatrix, np.ndarray]] = TensorCache()


def encode_atoms(self: AtomEncoder, x: Tensor) -> Tensor:
    tables = list(self.atom_embedding_list)
    if all(map(_is_default_embedding, tables)):
        weights = [table.weight for table in tables]
        if factors := factorize_atoms(x, tuple(weight.shape[0] for weight in weights)):
            atom_selection, type_features = factors
            return defer(
                Gather(atom_selection, Constant(torch.from_numpy(type_features) @ torch.cat(weights)))
            )
    return _stock_encoder_forward(self, x)


def factorize_atoms(x: Tensor, sizes: tuple[int, ...]) -> tuple[SparseMatrix, np.ndarray] | None:
    """Return the matrix that selects each atom's type, and the one-hot features of the distinct types.

    A batch has thousands of atoms but few types. Return None unless column i of x is below sizes[i].
    """
    if not (is_plain_matrix(x, torch.int64) and x.shape[1] == len(sizes)):
        return None
    if (entry := _factorizations.get(x)) and entry[0] == sizes:
        return entry[1:]
    try:
        atom_types = np.ravel_multi_index(tuple(copy_to_numpy(x).T), sizes)
    except ValueError:
        return None
    distinct_types = np.unique(atom_types, return_counts=True)[0]  # with counts it sorts, which beats hashing
    type_features = np.zeros((len(distinct_types), sum(sizes)), np.float32)
    columns = np.stack(np.unravel_index(distinct_types, sizes), axis=1) + (np.cumsum(sizes) - sizes)
    np.put_along_axis(type_features, columns, 1, axis=1)
    selection = build_selection_matrix(distinct_types.searchsorted(atom_types), len(distinct_types))
    return _factorizations.put(x, (sizes, selection, type_features))[1:]


def _is_default_embedding(table: nn.Module) -> bool:
    if type(table) is not nn.Embedding or table._forward_hooks or table._forward_pre_hooks:
        return False
    has_options = table.padding_idx is not None or table.max_norm or table.scale_grad_by_freq or table.sparse
    return not has_options and is_plain_matrix(table.weight)


REPLACEMENTS: list[tuple[object, str, object]] = [(AtomEncoder, "forward", encode_atoms)]
