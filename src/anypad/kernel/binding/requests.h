// A request for the kernel, from an array and a spec that Python has read.
#pragma once

#include "python.h"

namespace anypad {

// The callers have checked the user's input. These checks keep their mistakes out of memory.
inline bool require(bool holds, const char* what) {
  if (!holds) PyErr_Format(PyExc_ValueError, "anypad's kernel needs %s", what);
  return holds;
}

// A request that leaves every axis of `data` as it is.
inline void start_request(Request& request, PyArrayObject* data, Mode mode) {
  request.data = bytes_of(data);
  request.item = PyArray_ITEMSIZE(data);
  request.rank = PyArray_NDIM(data);
  for (int i = 0; i < request.rank; ++i) {
    request.axes[i] = {PyArray_DIM(data, i), 0, 0, 0, PyArray_STRIDE(data, i), 0, mode, true, {}};
  }
}

inline bool read_pads(Request& request, PyArrayObject* data, PyObject* pads) {
  start_request(request, data, Mode::constant);
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(pads); ++i) {
    int axis, mode, crop_first, first, second;
    long long before, after, interior;
    if (!PyArg_ParseTuple(PyList_GET_ITEM(pads, i), "iLLiL(ii)p", &axis, &before, &after, &mode,
                          &interior, &first, &second, &crop_first) ||
        !require(axis >= 0 && axis < request.rank, "axes that the array has")) {
      return false;
    }
    AxisPad& pad = request.axes[axis];
    pad = {pad.length,
           before,
           after,
           interior,
           pad.data_stride,
           0,
           static_cast<Mode>(mode),
           crop_first != 0,
           {first, second}};
    if (!require(is_valid(pad), "a pad that has a result")) return false;
  }
  return true;
}

}  // namespace anypad
