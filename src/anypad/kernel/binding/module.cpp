// anypad.kernel._native. Its functions are described in _native.pyi.
#include <vector>

#include "arguments.h"
#include "batches.h"
#include "layout.h"
#include "requests.h"
#include "scalars.h"
#include "tensor_calls.h"

namespace anypad {
namespace {

PyObject* try_pad(PyObject*, PyObject* const* args, Py_ssize_t count) {
  if (count != 7) return PyErr_Format(PyExc_TypeError, "try_pad takes 7 arguments");
  PyArrayObject* const x = as_array(args[0]);
  PyObject* out = args[6];
  Mode mode;
  Request request;
  Byte fill[kLargestScalar] = {};
  npy_intp shape[kMaxRank];
  if (!PyArray_CheckExact(args[0]) || !is_plain(x) || PyArray_ITEMSIZE(x) == 0 ||
      !read_mode(args[2], mode) ||
      (mode == Mode::constant && !read_fill(args[3], PyArray_DESCR(x), fill)) ||
      !read_call(request, layout_of(x), mode, args + 1) || !find_shape(request, shape)) {
    Py_RETURN_NONE;
  }
  if (out == Py_None) {
    if (!(out = new_array_like(x, shape))) return nullptr;
  } else {
    if (!can_take_result(out, x, shape)) Py_RETURN_NONE;
    Py_INCREF(out);
  }
  pad_with(request, fill, layout_of(as_array(out)));
  return out;
}

PyObject* try_stack(PyObject*, PyObject* args) {
  PyObject *arrays, *value;
  PyArrayObject* out;
  int halves;
  if (!PyArg_ParseTuple(args, "O!iOO!", &PyTuple_Type, &arrays, &halves, &value, &PyArray_Type,
                        &out) ||
      PyArray_FailUnlessWriteable(out, "out") < 0) {
    return nullptr;
  }
  Byte element[kLargestScalar] = {};
  if (!is_batch_of(out, arrays) || !read_fill(value, PyArray_DESCR(out), element)) Py_RETURN_FALSE;
  const auto item = [&](Size index) {
    return layout_of(as_array(PyTuple_GET_ITEM(arrays, index)));
  };
  stack(item, halves, element, layout_of(out), nullptr);
  Py_RETURN_TRUE;
}

bool read_arrays(Request& request, PyArrayObject* data, PyObject* pads, PyArrayObject* padded) {
  return require(is_plain(data) && is_plain(padded), "two arrays of plain bytes") &&
         read_request(request, layout_of(data), pads, layout_of(padded));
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
  if (!PyArg_ParseTuple(args, "O!O!O!O!p", &PyArray_Type, &x, &PyTuple_Type, &pads, &PyTuple_Type,
                        &arrays, &PyArray_Type, &out, &on_torch) ||
      !read_arrays(request, x, pads, out) || PyArray_FailUnlessWriteable(out, "out") < 0) {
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
    const bool copies = pad.mode != Mode::constant && pad.mode_after != Mode::constant;
    if (copies || (pad.before <= 0 && pad.after <= 0 && !pad.interior)) continue;
    for (const int slot : pad.fills) fit &= slot >= 0 && slot < count;
  }
  if (!require(fit, "a fill of the right size and shape in each slot")) return nullptr;
  if (on_torch) request.host = torch.threads;
  run(request, layout_of(out), [&] { pad(request, fills.data()); });
  Py_RETURN_NONE;
}

PyObject* sum_into(PyObject*, PyObject* args) {
  PyArrayObject *grad, *out;
  PyObject* pads;
  int index, on_torch;
  Request request;
  if (!PyArg_ParseTuple(args, "O!O!iO!p", &PyArray_Type, &grad, &PyTuple_Type, &pads, &index,
                        &PyArray_Type, &out, &on_torch) ||
      !read_arrays(request, out, pads, grad) || PyArray_FailUnlessWriteable(out, "out") < 0) {
    return nullptr;
  }
  const Real real = static_cast<Real>(index);
  if (!require(request.item == size_of(real) || request.item == 2 * size_of(real),
               "items of one or two reals")) {
    return nullptr;
  }
  if (on_torch) request.host = torch.threads;
  run(request, layout_of(grad), [&] { pad_gradient(request, real); });
  Py_RETURN_NONE;
}

PyObject* empty_like(PyObject*, PyObject* args) {
  PyArrayObject* x;
  PyObject* lengths;
  if (!PyArg_ParseTuple(args, "O!O", &PyArray_Type, &x, &lengths)) return nullptr;
  npy_intp shape[kMaxRank];
  return read_shape(lengths, layout_of(x), shape) ? new_array_like(x, shape) : nullptr;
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
    {"try_spec_tensor", fast(try_spec_tensor), METH_FASTCALL, nullptr},
    {"try_gradient_tensor", fast(try_gradient_tensor), METH_FASTCALL, nullptr},
    {"try_stack", try_stack, METH_VARARGS, nullptr},
    {"try_stack_tensors", try_stack_tensors, METH_VARARGS, nullptr},
    {"use_torch", use_torch, METH_VARARGS, nullptr},
    {"use_shortcut", use_shortcut, METH_VARARGS, nullptr},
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
  PyObject* const module = PyModule_Create(&anypad::module);
#ifdef Py_GIL_DISABLED
  if (module) PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
  return module;
}
