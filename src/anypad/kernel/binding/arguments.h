// The usual forms of `anypad.pad`'s arguments, read as core/arguments.py reads them.
// Each reader returns false, with no error set, for anything else: Python then takes the call.
#pragma once

#include <string_view>

#include "requests.h"

namespace anypad {

inline bool read_integer(PyObject* object, Size& value) {
  if (!PyLong_CheckExact(object) && !PyArray_IsScalar(object, Integer)) return false;
  value = PyLong_AsLongLong(object);
  if (value != -1 || !PyErr_Occurred()) return true;
  PyErr_Clear();
  return false;
}

// Without the GIL, another thread could change a list or a dict while it is read.
#ifdef Py_GIL_DISABLED
constexpr bool kReadsInPlace = false;
#else
constexpr bool kReadsInPlace = true;
#endif

inline bool is_sequence(PyObject* object) {
  return PyTuple_CheckExact(object) || (kReadsInPlace && PyList_CheckExact(object));
}

inline bool read_pair(PyObject* object, Size& before, Size& after) {
  if (!is_sequence(object)) return read_integer(object, before) && read_integer(object, after);
  PyObject** const items = PySequence_Fast_ITEMS(object);
  return Py_SIZE(object) == 2 && read_integer(items[0], before) && read_integer(items[1], after);
}

inline bool read_mode(PyObject* object, Mode& mode) {
  static constexpr std::pair<std::string_view, Mode> kNames[] = {
      {"constant", Mode::constant},   {"edge", Mode::edge},     {"reflect", Mode::reflect},
      {"symmetric", Mode::symmetric}, {"wrap", Mode::wrap},     {"zeros", Mode::constant},
      {"replicate", Mode::edge},      {"circular", Mode::wrap},
  };
  if (!PyUnicode_CheckExact(object) || !PyUnicode_IS_COMPACT_ASCII(object)) return false;
  const std::string_view given(static_cast<const char*>(PyUnicode_DATA(object)),
                               PyUnicode_GET_LENGTH(object));
#pragma GCC unroll 8
  for (const auto& [name, named] : kNames) {
    if (given == name) return mode = named, true;
  }
  return false;
}

// Sets the widths of the axes that the caller names, and their `interior`.
class WidthReader {
 public:
  WidthReader(Request& request, Size interior) : request_(request), interior_(interior) {}

  bool read(PyObject* widths, PyObject* axes) {
    if (PyDict_CheckExact(widths)) {
      const Owned entries(kReadsInPlace ? Py_NewRef(widths) : PyDict_Copy(widths));
      if (!entries) return PyErr_Clear(), false;
      PyObject *axis, *entry;
      for (Py_ssize_t at = 0; PyDict_Next(entries.get(), &at, &axis, &entry);) {
        if (!set(axis, entry)) return false;
      }
      return axes == Py_None;
    }
    PyObject** const listed = is_sequence(axes) ? PySequence_Fast_ITEMS(axes) : &axes;
    const Size count = axes == Py_None ? request_.rank : is_sequence(axes) ? Py_SIZE(axes) : 1;
    PyObject** const entries = nested_entries(widths);
    if (count == 0 || (entries && Py_SIZE(widths) != count)) return false;
    for (Size i = 0; i < count; ++i) {
      PyObject* const entry = entries ? entries[i] : widths;
      if (!(axes == Py_None ? set(i, entry) : set(listed[i], entry))) return false;
    }
    return true;
  }

 private:
  // The entries of `widths` if it has one an axis, or null.
  static PyObject** nested_entries(PyObject* widths) {
    if (!is_sequence(widths)) return nullptr;
    PyObject** const entries = PySequence_Fast_ITEMS(widths);
    for (Py_ssize_t i = 0; i < Py_SIZE(widths); ++i) {
      if (is_sequence(entries[i])) return entries;
    }
    return nullptr;
  }

  bool set(PyObject* number, PyObject* entry) {
    Size axis;
    if (!read_integer(number, axis) || axis < -request_.rank || axis >= request_.rank) return false;
    if (axis < 0) axis += request_.rank;
    if (named_ >> axis & 1) return false;
    named_ |= std::uint64_t{1} << axis;
    return set(axis, entry);
  }

  bool set(Size axis, PyObject* entry) {
    AxisPad& pad = request_.axes[axis];
    pad.interior = interior_;
    return read_pair(entry, pad.before, pad.after) &&
           ((pad.before | pad.after | interior_) == 0 || is_valid(pad));
  }

  Request& request_;
  const Size interior_;
  std::uint64_t named_ = 0;
};

// `args` are those of `anypad.pad`, from the widths to the interior. The fill is not read.
inline bool read_call(Request& request, const Layout& data, Mode mode, PyObject* const* args) {
  Size interior;
  start_request(request, data, mode);
  return read_integer(args[4], interior) && interior >= 0 &&
         WidthReader(request, interior).read(args[0], args[3]);
}

// torch's widths: two an axis, from the last. Crops are left to Python, which knows their order.
inline bool read_flat_call(Request& request, const Layout& data, Mode mode, PyObject* widths) {
  if (!is_sequence(widths) || Py_SIZE(widths) % 2 || Py_SIZE(widths) > 2 * data.rank) return false;
  start_request(request, data, mode);
  PyObject** const flat = PySequence_Fast_ITEMS(widths);
  for (int i = 0; i < Py_SIZE(widths) / 2; ++i) {
    AxisPad& pad = request.axes[data.rank - 1 - i];
    if (!read_integer(flat[2 * i], pad.before) || !read_integer(flat[2 * i + 1], pad.after) ||
        (mode != Mode::constant && std::min(pad.before, pad.after) < 0) || !is_valid(pad)) {
      return false;
    }
  }
  return true;
}

}  // namespace anypad
