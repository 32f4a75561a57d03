// From a tensor to a new tensor in one call. Between a network's layers the caches are cold, and
// each step through Python or NumPy would cost microseconds.
#pragma once

#include <atomic>
#include <functional>
#include <optional>

#include "arguments.h"
#include "tensors.h"

namespace anypad {

// The order of `F.pad`'s result, where the strides leave no doubt of it.
inline std::optional<Order> order_as_torch(const Layout& x, Mode mode) {
  const npy_intp *const first = x.strides, *const end = first + x.rank;
  if (mode == Mode::wrap || x.rank < 4 || x.rank > 5 || is_contiguous(x, Order::c) ||
      std::is_sorted(first, end, std::greater())) {
    return Order::c;
  }
  const bool channels_last = first[0] > first[2] && end[-1] > first[1] && first[1] > 0 &&
                             std::adjacent_find(first + 2, end, std::less_equal()) == end;
  return channels_last ? std::optional(Order::permuted) : std::nullopt;
}

// The result of a call that is left to Python, which may have met an error on the way.
inline PyObject* declined() { return PyErr_Occurred() ? nullptr : Py_NewRef(Py_None); }

// torch has no class for running out of memory, or for a tensor without any. Python words those.
inline void forget_memory_error() {
  if (PyErr_ExceptionMatches(PyExc_RuntimeError) || PyErr_ExceptionMatches(PyExc_BufferError)) {
    PyErr_Clear();
  }
}

inline PyObject* padded_tensor(Request& request, const Tensor& x, Order order, const Byte* fill) {
  npy_intp shape[kMaxRank];
  if (!find_shape(request, shape)) Py_RETURN_NONE;
  Tensor out;
  Owned y = x.new_like(shape, order, out);
  if (!y) return forget_memory_error(), declined();
  request.host = torch.threads;
  pad_with(request, fill, out);
  return y.release();
}

// What the usual call asks of Python. See `use_shortcut` in _native.pyi.
inline struct {
  PyObject *plain_types, *signs, *levels, *is_watched, *with_gradient, *off_cpu;
  PyObject *level, *is_cpu, *is_quantized;  // names
  PyObject *is_neg, *requires_grad;         // the descriptors of torch's class, found once
} python;

inline PyObject* tensor_attribute(const char* name) {
  return PyObject_GetAttrString(PyTuple_GET_ITEM(python.plain_types, 0), name);
}

inline PyObject* use_shortcut(PyObject*, PyObject* args) {
  if (python.requires_grad) Py_RETURN_NONE;
  if (!PyArg_ParseTuple(args, "O!O!O!UOOO", &PyTuple_Type, &python.plain_types, &PyTuple_Type,
                        &python.signs, &PyDict_Type, &python.levels, &python.level,
                        &python.is_watched, &python.with_gradient, &python.off_cpu) ||
      !require(PyTuple_GET_SIZE(python.plain_types), "torch's tensor class first") ||
      !(python.is_cpu = PyUnicode_InternFromString("is_cpu")) ||
      !(python.is_quantized = PyUnicode_InternFromString("is_quantized")) ||
      !(python.is_neg = tensor_attribute("is_neg")) ||
      !(python.requires_grad = tensor_attribute("requires_grad"))) {
    return nullptr;
  }
  Py_INCREF(args);  // keeps its items for good
  Py_RETURN_NONE;
}

// 1 or 0, or -1 with an exception set. It releases `answer`.
inline int truth(PyObject* answer) {
  const Owned owned(answer);
  return !answer ? -1 : answer == Py_False ? 0 : PyObject_IsTrue(answer);
}

inline bool is_plain_tensor(PyObject* object) {
  if (!require(python.requires_grad, "use_shortcut first")) return false;
  PyObject** const types = PySequence_Fast_ITEMS(python.plain_types);
  return std::count(types, types + PyTuple_GET_SIZE(python.plain_types),
                    reinterpret_cast<PyObject*>(Py_TYPE(object)));
}

// Whether something records torch's operators, and would miss a kernel's work. -1 is an error.
inline int is_watched() {
  const Owned level(PyObject_GetItem(python.levels, python.level));
  int sign = level ? PyLong_AsLong(level.get()) >= 0 : -1;
  for (Py_ssize_t i = 0; !sign && i < PyTuple_GET_SIZE(python.signs); ++i) {
    sign = truth(PyObject_CallNoArgs(PyTuple_GET_ITEM(python.signs, i)));
  }
  return sign > 0 ? truth(PyObject_CallNoArgs(python.is_watched)) : sign;
}

// Returns false with no exception set unless the tensor is just its memory, of a usual type.
inline bool read_memory(PyObject* object, Tensor& x) {
  if (truth(PyObject_CallOneArg(python.is_neg, object))) return false;
  // torch takes milliseconds to refuse a tensor. Most programs have none such, and need not ask.
  static std::atomic<bool> wary{false};
  if (wary && (truth(PyObject_GetAttr(object, python.is_cpu)) != 1 ||
               truth(PyObject_GetAttr(object, python.is_quantized)) != 0)) {
    return false;
  }
  if (x.describe(object)) return x.is_usual(object);
  wary = true;
  forget_memory_error();
  return false;
}

inline bool read_usual(PyObject* object, Tensor& x) {
  return require(python.requires_grad, "use_shortcut first") && !is_watched() &&
         read_memory(object, x);
}

inline PyObject* try_pad_tensor(PyObject*, PyObject* const* args, Py_ssize_t count) {
  Tensor x;
  Mode mode;
  Byte fill[kLargestScalar] = {};
  if (!require(count == 7, "7 arguments") || !read_mode(args[2], mode)) return declined();
  if (!read_usual(args[0], x)) {
    return PyErr_Occurred() ? nullptr : PyObject_Vectorcall(python.off_cpu, args, count, nullptr);
  }
  if (mode == Mode::constant && !x.read_fill(args[3], fill)) return declined();
  Request request;
  const bool as_torch = args[6] == Py_True;
  const std::optional order = as_torch ? order_as_torch(x, mode) : order_of(x);
  if (!order || !(as_torch ? read_flat_call(request, x, mode, args[1])
                           : read_call(request, x, mode, args + 1))) {
    Py_RETURN_NONE;
  }
  const descrgetfunc get = Py_TYPE(python.requires_grad)->tp_descr_get;
  const int learns = truth(get(python.requires_grad, args[0], nullptr));
  Owned y(learns < 0 ? nullptr : padded_tensor(request, x, *order, fill));
  if (!learns || !y || y.get() == Py_None) return y.release();
  PyObject* const call[] = {args[0], y.get(), args[1], args[2], args[4], args[5], args[6]};
  return PyObject_Vectorcall(python.with_gradient, call, std::size(call), nullptr);
}

inline PyObject* try_spec_tensor(PyObject*, PyObject* const* args, Py_ssize_t count) {
  Tensor x;
  Request request;
  if (!require(count == 3 && PyTuple_Check(args[1]), "a tensor, pads and a fill") ||
      !read_usual(args[0], x) || !read_pads(request, x, args[1])) {
    return declined();
  }
  for (int i = 0; i < request.rank; ++i) {
    if (request.axes[i].fills[0] || request.axes[i].fills[1]) Py_RETURN_NONE;
  }
  Byte fill[kLargestScalar] = {};
  if (!x.read_fill(args[2], fill)) Py_RETURN_NONE;
  return padded_tensor(request, x, order_of(x), fill);
}

inline PyObject* try_gradient_tensor(PyObject*, PyObject* const* args, Py_ssize_t count) {
  Tensor grad, out;
  if (!require(count == 3 && PyTuple_Check(args[1]), "a tensor, pads and a shape") ||
      !read_usual(args[0], grad) || (grad.type().code != 2 && grad.type().code != 4)) {
    return declined();
  }
  npy_intp shape[kMaxRank];
  if (!read_shape(args[2], grad, shape)) return nullptr;
  Owned result = grad.new_like(shape, order_of(grad), out);
  Request request;
  if (!result || !read_request(request, out, args[1], grad)) return nullptr;
  const Real real = grad.item == 8          ? Real::float64
                    : grad.item == 4        ? Real::float32
                    : grad.type().code == 4 ? Real::bfloat16
                                            : Real::float16;
  request.host = torch.threads;
  run(request, grad, [&] { pad_gradient(request, real); });
  return result.release();
}

}  // namespace anypad
