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

// The axes of `x`, outermost first. A broadcast axis has no place in memory and keeps its own.
inline void memory_order(PyArrayObject* x, int* order) {
  const auto key = [&](int axis) {
    return std::pair(std::abs(PyArray_STRIDE(x, axis)), PyArray_DIM(x, axis) > 1);
  };
  int sorted[kMaxRank], count = 0;
  for (int i = 0; i < PyArray_NDIM(x); ++i) {
    if (PyArray_STRIDE(x, i) == 0) continue;
    int at = count++;
    for (; at && key(sorted[at - 1]) < key(i); --at) sorted[at] = sorted[at - 1];
    sorted[at] = i;
  }
  for (int i = 0, next = 0; i < PyArray_NDIM(x); ++i) {
    order[i] = PyArray_STRIDE(x, i) == 0 ? i : sorted[next++];
  }
}

// NumPy's flag alone also takes channels_last of shape (1, C, 1, W) for Fortran order.
inline bool strides_rise(PyArrayObject* x) {
  npy_intp highest = 0;
  for (int i = 0; i < PyArray_NDIM(x); ++i) {
    if (PyArray_STRIDE(x, i) != 0 && PyArray_STRIDE(x, i) < highest) return false;
    highest = std::max(highest, PyArray_STRIDE(x, i));
  }
  return PyArray_IS_F_CONTIGUOUS(x);
}

// Dense strides, in units of `stride`, in the memory order of `x` or else in C order.
inline void strides_like(PyArrayObject* x, const npy_intp* shape, bool c_order, npy_intp stride,
                         npy_intp* strides) {
  const int rank = PyArray_NDIM(x);
  int order[kMaxRank];
  c_order |= PyArray_IS_C_CONTIGUOUS(x);
  if (c_order || strides_rise(x)) {
    for (int i = 0; i < rank; ++i) order[i] = c_order ? i : rank - 1 - i;
  } else {
    memory_order(x, order);
  }
  for (int i = rank - 1; i >= 0; --i) {
    strides[order[i]] = stride;
    stride *= std::max<npy_intp>(shape[order[i]], 1);
  }
}

// The size must fit.
inline PyObject* new_array_like(PyArrayObject* x, const npy_intp* shape) {
  const bool fortran = !PyArray_IS_C_CONTIGUOUS(x) && strides_rise(x);
  const bool permuted = !PyArray_IS_C_CONTIGUOUS(x) && !fortran;
  npy_intp strides[kMaxRank];
  if (permuted) strides_like(x, shape, false, PyArray_ITEMSIZE(x), strides);
  Py_INCREF(PyArray_DESCR(x));
  return PyArray_NewFromDescr(&PyArray_Type, PyArray_DESCR(x), PyArray_NDIM(x), shape,
                              permuted ? strides : nullptr, nullptr, fortran, nullptr);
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
  memory_order(array, order);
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
