// The CPython and NumPy C APIs, and what the binding's files share.
#pragma once

#define PY_SSIZE_T_CLEAN
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <Python.h>
#include <numpy/arrayobject.h>
#include <numpy/arrayscalars.h>

#include <memory>

#include "../cpp/kernel.h"

namespace anypad {

struct Release {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Owned = std::unique_ptr<PyObject, Release>;

inline PyArrayObject* as_array(PyObject* object) {
  return reinterpret_cast<PyArrayObject*>(object);
}

inline Byte* bytes_of(PyArrayObject* array) { return static_cast<Byte*>(PyArray_DATA(array)); }

// False for objects and StringDType, whose elements point to memory that they own.
inline bool is_plain(PyArrayObject* array) {
  PyArray_Descr* const dtype = PyArray_DESCR(array);
  return PyDataType_ISLEGACY(dtype) && !PyDataType_REFCHK(dtype);
}

}  // namespace anypad
