// A request for the kernel, from an array and a spec that Python has read.
#pragma once

#include "layout.h"

namespace anypad {

// The callers have checked the user's input. These checks keep their mistakes out of memory.
inline bool require(bool holds, const char* what) {
  if (!holds) PyErr_Format(PyExc_ValueError, "anypad's kernel needs %s", what);
  return holds;
}

// A request that leaves every axis of `data` as it is.
inline void start_request(Request& request, const Layout& data, Mode mode) {
  request.data = data.data;
  request.item = data.item;
  request.rank = data.rank;
  for (int i = 0; i < request.rank; ++i) {
    request.axes[i] = {data.shape[i], 0, 0, 0, data.strides[i], 0, mode, mode, true, {}};
  }
}

// The shape of a new array with the rank and item size of `like`.
inline bool read_shape(PyObject* lengths, const Layout& like, npy_intp* shape) {
  const int rank = PyArray_IntpFromSequence(lengths, shape, kMaxRank);
  return rank >= 0 && require(rank == like.rank && size_fits(shape, rank, like.item),
                              "a shape of the array's rank whose size fits");
}

// Whether the result's size fits.
inline bool find_shape(const Request& request, npy_intp* shape) {
  for (int i = 0; i < request.rank; ++i) shape[i] = request.axes[i].padded_length();
  return size_fits(shape, request.rank, request.item);
}

// Runs `work`, which moves so many bytes.
template <class Work>
void without_gil(Size bytes, const Work& work) {
  constexpr Size kBrief = 32 << 10;  // done sooner than another thread could use the GIL
  if (bytes < kBrief) return work();
  PyThreadState* const state = PyEval_SaveThread();
  work();
  PyEval_RestoreThread(state);
}

template <class Work>
void run(Request& request, const Layout& padded, const Work& work) {
  request.padded = padded.data;
  Size bytes = request.item, data_bytes = request.item;
  for (int i = 0; i < request.rank; ++i) {
    request.axes[i].padded_stride = padded.strides[i];
    bytes *= padded.shape[i];
    data_bytes *= request.axes[i].length;
  }
  without_gil(std::max(bytes, data_bytes), work);
}

inline void pad_with(Request& request, const Byte* element, const Layout& padded) {
  const Fill fill{element, nullptr};
  run(request, padded, [&] { pad(request, &fill); });
}

inline bool read_pads(Request& request, const Layout& data, PyObject* pads) {
  start_request(request, data, Mode::constant);
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(pads); ++i) {
    int axis, mode, mode_after, crop_first, first, second;
    long long before, after, interior;
    if (!PyArg_ParseTuple(PyTuple_GET_ITEM(pads, i), "iLLiiL(ii)p", &axis, &before, &after, &mode,
                          &mode_after, &interior, &first, &second, &crop_first) ||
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
           static_cast<Mode>(mode_after),
           crop_first != 0,
           {first, second}};
    if (!require(is_valid(pad), "a pad that has a result")) return false;
  }
  return true;
}

// Two layouts that the pads lead from and to.
inline bool read_request(Request& request, const Layout& data, PyObject* pads,
                         const Layout& padded) {
  if (!require(data.rank == padded.rank && data.item == padded.item, "one rank and item size") ||
      !read_pads(request, data, pads)) {
    return false;
  }
  for (int i = 0; i < request.rank; ++i) {
    if (!require(padded.shape[i] == request.axes[i].padded_length(), "matching shapes")) {
      return false;
    }
  }
  return true;
}

}  // namespace anypad
