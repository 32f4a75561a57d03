// Ragged arrays padded into the rows of one batch.
#pragma once

#include "../cpp/threads.h"
#include "requests.h"
#include "tensor_calls.h"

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

// Pads each `item(index)` into its row of `out`, with `halves` of what it lacks before it.
// Needs no GIL.
template <class Item>
void stack(const Item& item, int halves, const Byte* element, const Layout& out,
           const HostThreads* host) {
  const Fill fill{element, nullptr};
  const auto write = [&](Size begin, Size end) {
    Request request;
    request.host = host;
    for (Size index = begin; index < end; ++index) {
      start_request(request, item(index), Mode::constant);
      request.padded = out.data + index * out.strides[0];
      for (int i = 0; i < request.rank; ++i) {
        AxisPad& axis = request.axes[i];
        const Size extra = out.shape[i + 1] - axis.length;
        axis.before = halves == 2 ? extra : halves * (extra / 2);
        axis.after = extra - axis.before;
        axis.padded_stride = out.strides[i + 1];
      }
      pad(request, &fill);
    }
  };
  // Threads share out the rows, unless they are so few that it is better to share out each.
  constexpr Size kFewRows = 8;
  const Size rows = out.shape[0], bytes = rows * out.strides[0];
  without_gil(bytes, [&] { parallel_for(host, rows, rows < kFewRows ? 0 : bytes, write); });
}

// The layouts of tensors of one type and rank.
class Samples {
 public:
  // Returns false, perhaps with an exception set, unless all are usual and like `first`.
  bool read(PyObject* tensors, const Tensor& first) {
    item_ = first.item;
    rank_ = first.rank;
    data_.reserve(PyTuple_GET_SIZE(tensors));
    lengths_and_strides_.reserve(2 * rank_ * PyTuple_GET_SIZE(tensors));
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(tensors); ++index) {
      Tensor x;
      if (!is_plain_tensor(PyTuple_GET_ITEM(tensors, index)) ||
          !read_memory(PyTuple_GET_ITEM(tensors, index), x) || x.rank != rank_ ||
          &x.type() != &first.type()) {
        return false;
      }
      data_.push_back(x.data);
      lengths_and_strides_.insert(lengths_and_strides_.end(), x.shape, x.shape + rank_);
      lengths_and_strides_.insert(lengths_and_strides_.end(), x.strides, x.strides + rank_);
    }
    return true;
  }

  Layout operator()(Size index) const {
    const npy_intp* const lengths = lengths_and_strides_.data() + 2 * rank_ * index;
    return {data_[index], item_, rank_, lengths, lengths + rank_};
  }

  npy_intp longest(int axis) const {
    npy_intp length = 0;
    for (std::size_t index = 0; index < data_.size(); ++index) {
      length = std::max(length, (*this)(index).shape[axis]);
    }
    return length;
  }

 private:
  npy_intp item_;
  int rank_;
  std::vector<Byte*> data_;
  std::vector<npy_intp> lengths_and_strides_;
};

// Replaces the lengths by what Python's `grow(lengths)` returns.
inline bool grow_lengths(PyObject* grow, npy_intp* lengths, int rank) {
  const Owned given(PyArray_IntTupleFromIntp(rank, lengths));
  const Owned grown(given ? PyObject_CallOneArg(grow, given.get()) : nullptr);
  npy_intp found[kMaxRank];
  const int count = grown ? PyArray_IntpFromSequence(grown.get(), found, kMaxRank) : -1;
  if (count < 0 ||
      !require(count == rank && std::equal(found, found + rank, lengths, std::greater_equal()),
               "room for each tensor")) {
    return false;
  }
  std::copy_n(found, rank, lengths);
  return true;
}

inline PyObject* try_stack_tensors(PyObject*, PyObject* args) try {
  PyObject *tensors, *value, *grow;
  int halves;
  if (!PyArg_ParseTuple(args, "O!iOO", &PyTuple_Type, &tensors, &halves, &value, &grow)) {
    return nullptr;
  }
  Tensor first, out;
  Samples samples;
  Byte fill[kLargestScalar] = {};
  if (PyTuple_GET_SIZE(tensors) == 0 || !is_plain_tensor(PyTuple_GET_ITEM(tensors, 0)) ||
      !read_usual(PyTuple_GET_ITEM(tensors, 0), first) || first.rank == kMaxRank ||
      !first.read_fill(value, fill) || !samples.read(tensors, first)) {
    return declined();
  }
  const int rank = first.rank + 1;
  npy_intp shape[kMaxRank], steps[kMaxRank];
  shape[0] = PyTuple_GET_SIZE(tensors);
  for (int i = 1; i < rank; ++i) shape[i] = samples.longest(i - 1);
  if (grow != Py_None && !grow_lengths(grow, shape + 1, first.rank)) return nullptr;
  if (!size_fits(shape, rank, first.item)) Py_RETURN_NONE;
  dense_strides({nullptr, first.item, rank, shape, nullptr}, Order::c, shape, 1, steps);
  Owned batch = first.new_of_type(rank, shape, steps, out);
  if (!batch) return forget_memory_error(), declined();
  stack(samples, halves, fill, out, torch.threads);
  return batch.release();
} catch (const std::bad_alloc&) {
  return PyErr_NoMemory();
}

}  // namespace anypad
