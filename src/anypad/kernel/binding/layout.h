// Where an array's bytes lie, and new arrays that keep another's memory order.
#pragma once

#include <algorithm>
#include <cstdlib>

#include "python.h"

namespace anypad {

// Whether NumPy can describe an array of this shape. It checks empty ones too.
inline bool size_fits(const npy_intp* shape, int rank, npy_intp bytes) {
  bytes = std::max<npy_intp>(bytes, 1);
  for (int i = 0; i < rank; ++i) {
    if (shape[i] && __builtin_mul_overflow(bytes, shape[i], &bytes)) return false;
  }
  return true;
}

// Of an array or a tensor, which must outlive it. Strides are in bytes.
struct Layout {
  Byte* data;
  npy_intp item;
  int rank;
  const npy_intp *shape, *strides;
};

inline Layout layout_of(PyArrayObject* x) {
  return {bytes_of(x), PyArray_ITEMSIZE(x), PyArray_NDIM(x), PyArray_DIMS(x), PyArray_STRIDES(x)};
}

// The axes of `x`, outermost first. A broadcast axis has no place in memory and keeps its own.
inline void memory_order(const Layout& x, int* order) {
  const auto key = [&](int i) { return std::pair(std::abs(x.strides[i]), x.shape[i] > 1); };
  int sorted[kMaxRank], count = 0;
  for (int i = 0; i < x.rank; ++i) {
    if (x.strides[i] == 0) continue;
    int at = count++;
    for (; at && key(sorted[at - 1]) < key(i); --at) sorted[at] = sorted[at - 1];
    sorted[at] = i;
  }
  for (int i = 0, next = 0; i < x.rank; ++i) order[i] = x.strides[i] == 0 ? i : sorted[next++];
}

enum class Order { c, fortran, permuted };

inline bool is_contiguous(const Layout& x, Order order) {
  if (std::count(x.shape, x.shape + x.rank, 0)) return true;
  npy_intp inside = x.item;
  for (int step = 0; step < x.rank; ++step) {
    const int i = order == Order::c ? x.rank - 1 - step : step;
    if (x.shape[i] > 1 && x.strides[i] != inside) return false;
    inside *= x.shape[i];
  }
  return true;
}

inline Order order_of(const Layout& x) {
  if (is_contiguous(x, Order::c)) return Order::c;
  // Contiguity alone would take channels_last of shape (1, C, 1, W) for Fortran order.
  npy_intp highest = 0;
  for (int i = 0; i < x.rank; ++i) {
    if (x.strides[i] != 0 && x.strides[i] < highest) return Order::permuted;
    highest = std::max(highest, x.strides[i]);
  }
  return is_contiguous(x, Order::fortran) ? Order::fortran : Order::permuted;
}

// Dense strides, in units of `stride`. A permuted order is that of `x`.
inline void dense_strides(const Layout& x, Order order, const npy_intp* shape, npy_intp stride,
                          npy_intp* strides) {
  int axes[kMaxRank];
  for (int i = 0; i < x.rank; ++i) axes[i] = order == Order::c ? i : x.rank - 1 - i;
  if (order == Order::permuted) memory_order(x, axes);
  for (int i = x.rank - 1; i >= 0; --i) {
    strides[axes[i]] = stride;
    stride *= std::max<npy_intp>(shape[axes[i]], 1);
  }
}

// The size must fit.
inline PyObject* new_array_like(PyArrayObject* x, const npy_intp* shape) {
  const Order order = PyArray_IS_C_CONTIGUOUS(x) ? Order::c : order_of(layout_of(x));
  const bool permuted = order == Order::permuted;
  npy_intp strides[kMaxRank];
  if (permuted) dense_strides(layout_of(x), order, shape, PyArray_ITEMSIZE(x), strides);
  Py_INCREF(PyArray_DESCR(x));
  return PyArray_NewFromDescr(&PyArray_Type, PyArray_DESCR(x), PyArray_NDIM(x), shape,
                              permuted ? strides : nullptr, nullptr, order == Order::fortran,
                              nullptr);
}

inline std::pair<std::intptr_t, std::intptr_t> extent(PyArrayObject* array) {
  std::intptr_t low = reinterpret_cast<std::intptr_t>(PyArray_DATA(array));
  std::intptr_t high = low + PyArray_ITEMSIZE(array);
  for (int i = 0; i < PyArray_NDIM(array); ++i) {
    const npy_intp reach = (PyArray_DIM(array, i) - 1) * PyArray_STRIDE(array, i);
    (reach < 0 ? low : high) += reach;
  }
  return {low, high};
}

// Whether each axis steps past all of those inside it, so that no two elements share a byte.
inline bool is_nested(PyArrayObject* array) {
  if (PyArray_ISONESEGMENT(array)) return true;
  int order[kMaxRank];
  memory_order(layout_of(array), order);
  npy_intp inside = PyArray_ITEMSIZE(array);
  for (int i = PyArray_NDIM(array) - 1; i >= 0; --i) {
    const npy_intp length = PyArray_DIM(array, order[i]);
    const npy_intp stride = std::abs(PyArray_STRIDE(array, order[i]));
    if (length > 1 && stride < inside) return false;
    inside += (length - 1) * stride;
  }
  return true;
}

// Whether it is plain that `out` can take a result of this shape from `x`.
inline bool can_take_result(PyObject* object, PyArrayObject* x, const npy_intp* shape) {
  if (!PyArray_CheckExact(object)) return false;
  PyArrayObject* const out = as_array(object);
  if (PyArray_DESCR(out) != PyArray_DESCR(x) || PyArray_NDIM(out) != PyArray_NDIM(x) ||
      !std::equal(shape, shape + PyArray_NDIM(x), PyArray_DIMS(out)) || !PyArray_ISWRITEABLE(out) ||
      !is_nested(out)) {
    return false;
  }
  const auto written = extent(out), read = extent(x);
  return written.second <= read.first || read.second <= written.first;
}

}  // namespace anypad
