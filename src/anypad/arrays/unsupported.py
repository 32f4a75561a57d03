"""Refuse the arrays whose meaning a pad would lose, and name the way out for each."""

from typing import Any

from anypad.core.peers import top_package

_DENSE = "the data must be an array or a list, so make it dense with"
_KERAS = "pad inside a layer, such as keras.layers.Lambda(lambda x: anypad.pad(x, ...))"
# By module and class.
WAYS_OUT = {
    ("scipy.sparse", "sparray"): f"{_DENSE} x.toarray()",
    ("scipy.sparse", "spmatrix"): f"{_DENSE} x.toarray()",
    ("sparse", "SparseArray"): f"{_DENSE} x.todense()",
    ("jax.experimental.sparse", "JAXSparse"): f"{_DENSE} x.todense()",
    ("tensorflow", "SparseTensor"): f"{_DENSE} tf.sparse.to_dense(x)",
    ("tensorflow", "IndexedSlices"): f"{_DENSE} tf.convert_to_tensor(x)",
    ("tensorflow", "RaggedTensor"): f"{_DENSE} x.to_tensor()",
    ("astropy.table", "Table"): "pad each of its columns",
    ("keras", "KerasTensor"): _KERAS,
    ("xarray", "Dataset"): "pad each variable, with x.map(lambda array: anypad.pad(array, ...))",
}
_BARE = "if its bare numbers are all that you need, pad numpy.asarray(x)"


def refusal(x: Any, way_out: str = _BARE) -> TypeError:
    kind = type(x)
    name = f"{top_package(kind)}.{kind.__name__}"
    return TypeError(f"anypad cannot pad a {name} and keep its meaning; {way_out}")
