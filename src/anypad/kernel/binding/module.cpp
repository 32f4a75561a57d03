// anypad.kernel._native. Its functions are described in _native.pyi.
#include <vector>

#include "arguments.h"
#include "batches.h"
#include "layout.h"
#include "requests.h"
#include "scalars.h"
#include "tensors.h"

namespace anypad {
namespace {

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
void run(Request& request, PyArrayObject* padded, const Work& work) {
  request.padded = bytes_of(padded);
  Size bytes = request.item, data_bytes = request.item;
  for (int i = 0; i < request.rank; ++i) {
    request.axes[i].padded_stride = PyArray_STRIDE(padded, i);
    bytes *= PyArray_DIM(padded, i);
    data_bytes *= request.axes[i].length;
  }
  without_gil(std::max(bytes, data_bytes), work);
}

// A call with one fill, if it is usual.
struct Call {
  Request request;
  Byte element[kLargestScalar] = {};
  npy_intp shape[kMaxRank];

  // `args` are those of `anypad.pad`, from the widths to the interior.
  bool read(PyArrayObject* x, PyObject* const* args) {
    Mode mode;
    Size interior;
    if (!is_plain(x) || PyArray_ITEMSIZE(x) == 0 || !read_mode(args[1], mode) ||
        !read_integer(args[4], interior) || interior < 0 ||
        (mode == Mode::constant && !read_fill(args[2], PyArray_DESCR(x), element))) {
      return false;
    }
    start_request(request, x, mode);
    return WidthReader(request, interior).read(args[0], args[3]) && find_shape();
  }

  bool find_shape() {
    for (int i = 0; i < request.rank; ++i) shape[i] = request.axes[i].padded_length();
    return size_fits(shape, request.rank, request.item);
  }

  void write(PyObject* out) {
    const Fill fill{element, nullptr};
    run(request, as_array(out), [&] { pad(request, &fill); });
  }

  PyObject* new_tensor(PyArrayObject* x, PyObject* dtype, bool contiguous) {
    Owned y(new_tensor_like(x, shape, dtype, contiguous));
    const Owned out(y ? view(nullptr, y.get()) : nullptr);
    if (!out || !require(PyArray_ITEMSIZE(as_array(out.get())) == request.item, "the data's type")) {
      return nullptr;
    }
    request.host = torch.threads;
    write(out.get());
    return y.release();
  }
};

PyObject* try_pad(PyObject*, PyObject* const* args, Py_ssize_t count) {
  if (count != 7) return PyErr_Format(PyExc_TypeError, "try_pad takes 7 arguments");
  PyArrayObject* const x = as_array(args[0]);
  PyObject* out = args[6];
  Call call;
  if (!PyArray_CheckExact(args[0]) || !call.read(x, args + 1)) Py_RETURN_NONE;
  if (out == Py_None) {
    if (!(out = new_array_like(x, call.shape))) return nullptr;
  } else {
    if (!can_take_result(out, x, call.shape)) Py_RETURN_NONE;
    Py_INCREF(out);
  }
  call.write(out);
  return out;
}

PyObject* try_pad_tensor(PyObject*, PyObject* const* args, Py_ssize_t count) {
  if (!require(count == 8 && torch.allocate, "use_torch, and then 8 arguments")) return nullptr;
  const Owned data(view(nullptr, args[0]));
  if (!data) return nullptr;
  Call call;
  if (!call.read(as_array(data.get()), args + 1)) Py_RETURN_NONE;
  return call.new_tensor(as_array(data.get()), args[6], args[7] == Py_True);
}

PyObject* try_spec_tensor(PyObject*, PyObject* args) {
  PyObject *tensor, *pads, *value, *dtype;
  if (!require(torch.allocate, "use_torch first") ||
      !PyArg_ParseTuple(args, "OO!OO", &tensor, &PyList_Type, &pads, &value, &dtype)) {
    return nullptr;
  }
  const Owned data(view(nullptr, tensor));
  if (!data) return nullptr;
  PyArrayObject* const x = as_array(data.get());
  Call call;
  if (!read_pads(call.request, x, pads)) return nullptr;
  for (int i = 0; i < call.request.rank; ++i) {
    if (call.request.axes[i].fills[0] || call.request.axes[i].fills[1]) Py_RETURN_NONE;
  }
  if (!read_fill(value, PyArray_DESCR(x), call.element) || !call.find_shape()) Py_RETURN_NONE;
  return call.new_tensor(x, dtype, false);
}

PyObject* try_stack(PyObject*, PyObject* args) {
  PyObject *arrays, *value;
  PyArrayObject* out;
  int halves, on_torch;
  if (!PyArg_ParseTuple(args, "O!iOO!p", &PyTuple_Type, &arrays, &halves, &value, &PyArray_Type,
                        &out, &on_torch) ||
      PyArray_FailUnlessWriteable(out, "out") < 0) {
    return nullptr;
  }
  Byte element[kLargestScalar] = {};
  if (!is_batch_of(out, arrays) || !read_fill(value, PyArray_DESCR(out), element)) Py_RETURN_FALSE;
  without_gil(PyArray_NBYTES(out), [&] {
    stack(arrays, halves, {element, nullptr}, out, on_torch ? torch.threads : nullptr);
  });
  Py_RETURN_TRUE;
}

bool read_request(Request& request, PyArrayObject* data, PyObject* pads, PyArrayObject* padded) {
  if (!require(is_plain(data) && is_plain(padded) && PyArray_NDIM(data) == PyArray_NDIM(padded) &&
                   PyArray_ITEMSIZE(data) == PyArray_ITEMSIZE(padded),
               "two arrays of plain bytes, of one rank and item size") ||
      !read_pads(request, data, pads)) {
    return false;
  }
  for (int i = 0; i < request.rank; ++i) {
    if (!require(PyArray_DIM(padded, i) == request.axes[i].padded_length(), "matching shapes")) {
      return false;
    }
  }
  return true;
}

// `strides` has room for one an axis.
bool read_fill_array(PyObject* object, const Request& request, Size* strides, Fill& fill) {
  if (!PyArray_Check(object) || PyArray_ITEMSIZE(as_array(object)) != request.item) return false;
  PyArrayObject* const array = as_array(object);
  fill = {bytes_of(array), nullptr};
  if (PyArray_SIZE(array) == 1) return true;
  if (PyArray_NDIM(array) != request.rank) return false;
  fill.strides = strides;
  for (int i = 0; i < request.rank; ++i) {
    const Size length = PyArray_DIM(array, i);
    if (length != 1 && length != request.axes[i].padded_length()) return false;
    strides[i] = length == 1 ? 0 : PyArray_STRIDE(array, i);
  }
  return true;
}

PyObject* pad_into(PyObject*, PyObject* args) {
  PyArrayObject *x, *out;
  PyObject *pads, *arrays;
  int on_torch;
  Request request;
  if (!PyArg_ParseTuple(args, "O!O!O!O!p", &PyArray_Type, &x, &PyList_Type, &pads, &PyTuple_Type,
                        &arrays, &PyArray_Type, &out, &on_torch) ||
      !read_request(request, x, pads, out) || PyArray_FailUnlessWriteable(out, "out") < 0) {
    return nullptr;
  }
  const Size count = PyTuple_GET_SIZE(arrays);
  std::vector<Fill> fills(count);
  std::vector<Size> strides(count * request.rank);
  bool fit = true;
  for (Size i = 0; i < count; ++i) {
    fit &= read_fill_array(PyTuple_GET_ITEM(arrays, i), request, strides.data() + i * request.rank,
                           fills[i]);
  }
  // An axis that only crops has no use for a fill, and may come without one.
  for (int i = 0; i < request.rank; ++i) {
    const AxisPad& pad = request.axes[i];
    if (pad.mode != Mode::constant || (pad.before <= 0 && pad.after <= 0 && !pad.interior))
      continue;
    for (const int slot : pad.fills) fit &= slot >= 0 && slot < count;
  }
  if (!require(fit, "a fill of the right size and shape in each slot")) return nullptr;
  if (on_torch) request.host = torch.threads;
  run(request, out, [&] { pad(request, fills.data()); });
  Py_RETURN_NONE;
}

PyObject* sum_into(PyObject*, PyObject* args) {
  PyArrayObject *grad, *out;
  PyObject* pads;
  int index, on_torch;
  Request request;
  if (!PyArg_ParseTuple(args, "O!O!iO!p", &PyArray_Type, &grad, &PyList_Type, &pads, &index,
                        &PyArray_Type, &out, &on_torch) ||
      !read_request(request, out, pads, grad) || PyArray_FailUnlessWriteable(out, "out") < 0) {
    return nullptr;
  }
  const Real real = static_cast<Real>(index);
  if (!require(request.item == size_of(real) || request.item == 2 * size_of(real),
               "items of one or two reals")) {
    return nullptr;
  }
  if (on_torch) request.host = torch.threads;
  run(request, grad, [&] { pad_gradient(request, real); });
  Py_RETURN_NONE;
}

PyObject* empty_like(PyObject*, PyObject* args) {
  PyArrayObject* x;
  PyObject* lengths;
  if (!PyArg_ParseTuple(args, "O!O", &PyArray_Type, &x, &lengths)) return nullptr;
  npy_intp shape[kMaxRank];
  const int rank = PyArray_IntpFromSequence(lengths, shape, kMaxRank);
  if (rank < 0 || !require(rank == PyArray_NDIM(x) && size_fits(shape, rank, PyArray_ITEMSIZE(x)),
                           "a shape of the array's rank whose size fits")) {
    return nullptr;
  }
  return new_array_like(x, shape);
}

PyObject* set_threads(PyObject*, PyObject* args) {
  int count;
  if (!PyArg_ParseTuple(args, "i", &count)) return nullptr;
  set_num_threads(count);
  Py_RETURN_NONE;
}

PyObject* get_threads(PyObject*, PyObject*) { return PyLong_FromLong(get_num_threads()); }

PyObject* list_sets(PyObject*, PyObject*) {
  const auto names = instruction_sets();
  PyObject* list = PyList_New(names.size());
  for (std::size_t i = 0; list && i < names.size(); ++i) {
    PyObject* const name = PyUnicode_FromString(names[i]);
    if (!name || PyList_SetItem(list, i, name) < 0) Py_CLEAR(list);
  }
  return list;
}

PyObject* use_set(PyObject*, PyObject* args) {
  const char* wanted;
  if (!PyArg_ParseTuple(args, "s", &wanted)) return nullptr;
  const auto names = instruction_sets();
  const auto found = std::find(names.begin(), names.end(), std::string_view(wanted));
  if (!require(found != names.end(), "an instruction set that this CPU runs")) return nullptr;
  use_instruction_set(found - names.begin());
  Py_RETURN_NONE;
}

PyCFunction fast(PyObject* (*function)(PyObject*, PyObject* const*, Py_ssize_t)) {
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function));
}

PyMethodDef methods[] = {
    {"try_pad", fast(try_pad), METH_FASTCALL, nullptr},
    {"pad_into", pad_into, METH_VARARGS, nullptr},
    {"pad_gradient", sum_into, METH_VARARGS, nullptr},
    {"try_pad_tensor", fast(try_pad_tensor), METH_FASTCALL, nullptr},
    {"try_spec_tensor", try_spec_tensor, METH_VARARGS, nullptr},
    {"try_stack", try_stack, METH_VARARGS, nullptr},
    {"use_torch", use_torch, METH_VARARGS, nullptr},
    {"view", view, METH_O, nullptr},
    {"empty_like", empty_like, METH_VARARGS, nullptr},
    {"set_num_threads", set_threads, METH_VARARGS, nullptr},
    {"get_num_threads", get_threads, METH_NOARGS, nullptr},
    {"instruction_sets", list_sets, METH_NOARGS, nullptr},
    {"use_instruction_set", use_set, METH_VARARGS, nullptr},
    {},
};

PyModuleDef module = {PyModuleDef_HEAD_INIT,
                      "anypad.kernel._native",
                      nullptr,
                      -1,
                      methods,
                      nullptr,
                      nullptr,
                      nullptr,
                      nullptr};

}  // namespace
}  // namespace anypad

PyMODINIT_FUNC PyInit__native() {
  import_array();
  return PyModule_Create(&anypad::module);
}
