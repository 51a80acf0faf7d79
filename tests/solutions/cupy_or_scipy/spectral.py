# Made-up solution. Style: the helper module of the lab.py beside it, on CuPy where there is one and SciPy elsewhere.
import scipy.sparse
import scipy.sparse.linalg
import torch

try:
    import cupy
    import cupyx.scipy.sparse
    import cupyx.scipy.sparse.linalg

    HAVE_CUPY = cupy.cuda.runtime.getDeviceCount() > 0
except (ImportError, RuntimeError):
    HAVE_CUPY = False


def _on_gpu(laplacian, count):
    # CuPy has no shift-invert, so take the largest of 2I - L.
    matrix = cupyx.scipy.sparse.csr_matrix(laplacian)
    flipped = 2.0 * cupyx.scipy.sparse.identity(matrix.shape[0], dtype=cupy.float64, format="csr") - matrix
    values, vectors = cupyx.scipy.sparse.linalg.eigsh(flipped, k=count, which="LA", tol=1e-10)
    if bool(cupy.isnan(vectors).any()):  # Lanczos broke down
        return _on_cpu(laplacian, count)
    return torch.from_dlpack(cupy.ascontiguousarray(vectors[:, cupy.argsort(-values)]))


def _on_cpu(laplacian, count):
    values, vectors = scipy.sparse.linalg.eigsh(laplacian.tocsc(), k=count, sigma=-1e-3)
    return torch.from_numpy(vectors[:, values.argsort()])


def lowest_modes(laplacian, count):
    """The first `count` eigenvectors of a float64 CSR matrix, as the columns of a tensor."""
    if laplacian.shape[0] < max(128, 2 * count):
        return torch.linalg.eigh(torch.from_numpy(laplacian.toarray())).eigenvectors[:, :count]
    return (_on_gpu if HAVE_CUPY else _on_cpu)(laplacian, count)
