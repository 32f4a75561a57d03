// CPU tensors as NumPy arrays, through DLPack's C exchange API: no framework's headers.
#pragma once

#include <cstdint>

#include "python.h"

namespace anypad {

// The layouts that DLPack fixes for its major version 1.
struct DLTensor {
  void* data;
  std::int32_t device_type, device_id, rank;
  std::uint8_t code, bits;
  std::uint16_t lanes;
  std::int64_t *shape, *strides;
  std::uint64_t byte_offset;
};

struct DLPackExchange {
  std::uint32_t major, minor;
  void *previous, *allocate, *managed_from_object, *managed_to_object;
  int (*describe)(void* object, DLTensor* out);
};

// Raw bytes for the types that NumPy lacks.
inline PyArray_Descr* dtype_of(const DLTensor& tensor) {
  static constexpr struct {
    int code, bits, type;
  } kTypes[] = {{0, 8, NPY_INT8},       {0, 16, NPY_INT16},      {0, 32, NPY_INT32},
                {0, 64, NPY_INT64},     {1, 8, NPY_UINT8},       {1, 16, NPY_UINT16},
                {1, 32, NPY_UINT32},    {1, 64, NPY_UINT64},     {2, 16, NPY_FLOAT16},
                {2, 32, NPY_FLOAT32},   {2, 64, NPY_FLOAT64},    {6, 8, NPY_BOOL},
                {5, 64, NPY_COMPLEX64}, {5, 128, NPY_COMPLEX128}};
  for (const auto& known : kTypes) {
    if (known.code == tensor.code && known.bits == tensor.bits && tensor.lanes == 1) {
      return PyArray_DescrFromType(known.type);
    }
  }
  if (tensor.code == 4 && tensor.bits == 16) {  // once ml_dtypes has taught NumPy the name
    static PyObject* const name = PyUnicode_InternFromString("bfloat16");
    static PyArray_Descr* bfloat16 = nullptr;
    if (!bfloat16 && !PyArray_DescrConverter(name, &bfloat16)) PyErr_Clear();
    if (bfloat16) return reinterpret_cast<PyArray_Descr*>(Py_NewRef(bfloat16));
  }
  PyArray_Descr* const raw = PyArray_DescrNewFromType(NPY_VOID);
  if (raw) PyDataType_SET_ELSIZE(raw, (tensor.bits * tensor.lanes + 7) / 8);
  return raw;
}

// Returns false with an exception set.
inline bool describe(PyObject* object, DLTensor& tensor) {
  static PyObject* type = nullptr;
  static const DLPackExchange* api = nullptr;
  if (type != reinterpret_cast<PyObject*>(Py_TYPE(object))) {
    Py_CLEAR(type);
    PyObject* const capsule = PyObject_GetAttrString(object, "__dlpack_c_exchange_api__");
    if (!capsule) return false;
    api = static_cast<DLPackExchange*>(PyCapsule_GetPointer(capsule, "dlpack_exchange_api"));
    Py_DECREF(capsule);
    if (!api) return false;
    if (api->major != 1 || !api->describe) {
      PyErr_Format(PyExc_BufferError, "unknown DLPack version");
      return false;
    }
    type = PyObject_Type(object);
  }
  return api->describe(object, &tensor) == 0;
}

inline PyObject* array_over(PyObject* object, const DLTensor& tensor) {
  if (tensor.device_type != 1 || tensor.rank > NPY_MAXDIMS) {
    return PyErr_Format(PyExc_BufferError, "anypad's kernel needs CPU memory, and 64 axes at most");
  }
  PyArray_Descr* const dtype = dtype_of(tensor);
  if (!dtype) return nullptr;
  npy_intp shape[NPY_MAXDIMS], strides[NPY_MAXDIMS];
  bool empty = false;
  for (int i = 0; i < tensor.rank; ++i) {
    shape[i] = tensor.shape[i];
    strides[i] = tensor.strides[i] * PyDataType_ELSIZE(dtype);
    empty |= shape[i] == 0;
  }
  // NumPy would allocate for a null pointer.
  static char nothing;
  if (!tensor.data && !empty) {
    Py_DECREF(dtype);
    return PyErr_Format(PyExc_BufferError, "the tensor has no memory");
  }
  void* const data = empty ? &nothing : static_cast<char*>(tensor.data) + tensor.byte_offset;
  PyObject* array = PyArray_NewFromDescr(&PyArray_Type, dtype, tensor.rank, shape, strides, data,
                                         NPY_ARRAY_WRITEABLE, nullptr);
  if (array && PyArray_SetBaseObject(as_array(array), Py_NewRef(object)) < 0) Py_CLEAR(array);
  return array;
}

inline PyObject* view(PyObject*, PyObject* object) {
  DLTensor tensor;
  return describe(object, tensor) ? array_over(object, tensor) : nullptr;
}

// What torch lends to the kernel. Python finds it at run time, so nothing links against torch.
inline struct {
  PyObject* allocate;  // (shape, strides, dtype) -> tensor
  HostThreads functions;
  const HostThreads* threads;  // null if torch gave none
} torch;

inline PyObject* use_torch(PyObject*, PyObject* args) {
  PyObject* allocate;
  unsigned long long parallel_for, count;
  if (!PyArg_ParseTuple(args, "OKK", &allocate, &parallel_for, &count)) return nullptr;
  Py_XSETREF(torch.allocate, Py_NewRef(allocate));
  torch.functions = {reinterpret_cast<decltype(HostThreads::parallel_for)>(parallel_for),
                     reinterpret_cast<decltype(HostThreads::count)>(count)};
  torch.threads = parallel_for && count ? &torch.functions : nullptr;
  Py_RETURN_NONE;
}

// A tensor from torch's own allocator, so that it can be resized and shared as any other.
inline PyObject* new_tensor_like(PyArrayObject* x, const npy_intp* shape, PyObject* dtype,
                                 bool contiguous) {
  npy_intp strides[kMaxRank];
  strides_like(x, shape, contiguous, 1, strides);
  const Owned lengths(PyArray_IntTupleFromIntp(PyArray_NDIM(x), shape));
  const Owned steps(PyArray_IntTupleFromIntp(PyArray_NDIM(x), strides));
  if (!lengths || !steps) return nullptr;
  PyObject* const call[] = {lengths.get(), steps.get(), dtype};
  return PyObject_Vectorcall(torch.allocate, call, 3, nullptr);
}

}  // namespace anypad
