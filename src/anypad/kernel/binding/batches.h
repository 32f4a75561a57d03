// Ragged arrays padded into the rows of one batch.
#pragma once

#include "../cpp/threads.h"
#include "requests.h"

namespace anypad {

// Whether `out` has a row of the right type, and with room enough, for each of the arrays.
inline bool is_batch_of(PyArrayObject* out, PyObject* arrays) {
  const int rank = PyArray_NDIM(out) - 1;
  if (rank < 0 || !is_plain(out) || PyArray_DIM(out, 0) != PyTuple_GET_SIZE(arrays)) return false;
  for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(arrays); ++index) {
    if (!PyArray_Check(PyTuple_GET_ITEM(arrays, index))) return false;
    PyArrayObject* const item = as_array(PyTuple_GET_ITEM(arrays, index));
    if (PyArray_NDIM(item) != rank || !PyArray_EquivArrTypes(item, out)) return false;
    for (int i = 0; i < rank; ++i) {
      if (PyArray_DIM(item, i) > PyArray_DIM(out, i + 1)) return false;
    }
  }
  return true;
}

// `halves` of what an array lacks go before it. Needs no GIL.
inline void stack(PyObject* arrays, int halves, const Fill& fill, PyArrayObject* out,
                  const HostThreads* host) {
  const auto write = [&](Size begin, Size end) {
    Request request;
    request.host = host;
    for (Size index = begin; index < end; ++index) {
      start_request(request, layout_of(as_array(PyTuple_GET_ITEM(arrays, index))), Mode::constant);
      request.padded = bytes_of(out) + index * PyArray_STRIDE(out, 0);
      for (int i = 0; i < request.rank; ++i) {
        AxisPad& axis = request.axes[i];
        const Size extra = PyArray_DIM(out, i + 1) - axis.length;
        axis.before = halves == 2 ? extra : halves == 1 ? extra / 2 : 0;
        axis.after = extra - axis.before;
        axis.padded_stride = PyArray_STRIDE(out, i + 1);
      }
      pad(request, &fill);
    }
  };
  // Threads share out the rows, unless they are so few that it is better to share out each.
  constexpr Size kFewRows = 8;
  const Size rows = PyArray_DIM(out, 0);
  parallel_for(host, rows, rows < kFewRows ? 0 : PyArray_NBYTES(out), write);
}

}  // namespace anypad
