// torch's CPU tensors, through DLPack's C exchange API and what torch lends at run time.
// Nothing here includes torch's headers or links against it.
#pragma once

#include "layout.h"
#include "scalars.h"

#if defined(__linux__)
#include <sys/mman.h>
#endif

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

struct ElementType {
  int code, bits;  // DLPack's
  int numpy;
  const char* name;  // torch's
};

// NumPy has no bfloat16. Complex types are left out: DLPack does not show a lazy conjugate.
constexpr ElementType kTypes[] = {
    {2, 32, NPY_FLOAT32, "float32"}, {0, 64, NPY_INT64, "int64"},     {4, 16, NPY_VOID, "bfloat16"},
    {2, 16, NPY_FLOAT16, "float16"}, {2, 64, NPY_FLOAT64, "float64"}, {6, 8, NPY_BOOL, "bool"},
    {0, 8, NPY_INT8, "int8"},        {0, 16, NPY_INT16, "int16"},     {0, 32, NPY_INT32, "int32"},
    {1, 8, NPY_UINT8, "uint8"},      {1, 16, NPY_UINT16, "uint16"},   {1, 32, NPY_UINT32, "uint32"},
    {1, 64, NPY_UINT64, "uint64"}};
constexpr int kTypeCount = std::size(kTypes);

// Set once, as the torch backend is imported.
inline struct {
  PyObject* tensor_type;
  const DLPackExchange* exchange;
  PyObject* allocate;  // (shape, strides, dtype) -> tensor
  PyObject* dtypes[kTypeCount];
  PyObject* storage_offset;  // the method's name
  HostThreads functions;
  const HostThreads* threads;  // null if torch gave none
} torch;

inline PyObject* use_torch(PyObject*, PyObject* args) {
  PyObject *module, *capsule, *allocate;
  unsigned long long parallel_for, count;
  if (!PyArg_ParseTuple(args, "OOOKK", &module, &capsule, &allocate, &parallel_for, &count)) {
    return nullptr;
  }
  if (torch.tensor_type) Py_RETURN_TRUE;
  if (!PyCapsule_IsValid(capsule, "dlpack_exchange_api")) Py_RETURN_FALSE;
  torch.exchange =
      static_cast<DLPackExchange*>(PyCapsule_GetPointer(capsule, "dlpack_exchange_api"));
  if (torch.exchange->major != 1 || !torch.exchange->describe) Py_RETURN_FALSE;
  for (int i = 0; i < kTypeCount; ++i) {
    if (!(torch.dtypes[i] = PyObject_GetAttrString(module, kTypes[i].name))) return nullptr;
  }
  if (!(torch.storage_offset = PyUnicode_InternFromString("storage_offset"))) return nullptr;
  torch.allocate = Py_NewRef(allocate);
  torch.functions = {reinterpret_cast<decltype(HostThreads::parallel_for)>(parallel_for),
                     reinterpret_cast<decltype(HostThreads::count)>(count)};
  torch.threads = parallel_for && count ? &torch.functions : nullptr;
  if (!(torch.tensor_type = PyObject_GetAttrString(module, "Tensor"))) return nullptr;
  Py_RETURN_TRUE;
}

// As NumPy does for its arrays: a large result is often fresh from the system, and its faults in
// small pages would cost more than the pad. The layout must be dense.
inline void ask_for_huge_pages([[maybe_unused]] const Layout& fresh) {
#if defined(MADV_HUGEPAGE)
  constexpr std::uintptr_t kHugePage = 2 << 20;
  std::uintptr_t bytes = fresh.item;
  for (int i = 0; i < fresh.rank; ++i) bytes *= fresh.shape[i];
  if (bytes < 2 * kHugePage) return;
  const auto begin = reinterpret_cast<std::uintptr_t>(fresh.data);
  const std::uintptr_t first = (begin + kHugePage - 1) & -kHugePage;
  madvise(reinterpret_cast<void*>(first), ((begin + bytes) & -kHugePage) - first, MADV_HUGEPAGE);
#endif
}

class Tensor : public Layout {
 public:
  Tensor() = default;
  Tensor(const Tensor&) = delete;

  // Returns false with an exception set: torch's RuntimeError, or a BufferError.
  bool describe(PyObject* object) {
    if (!read_layout(object)) return false;
    if (std::count(shape, shape + rank, 0)) return true;
    // A tensor may have no memory: torch keeps zeros as a flag, and a storage can be freed. A view
    // of one has its offset as its address, which is not null. Asking takes time, and is needless
    // for an address past the size of any memory.
    constexpr std::uint64_t kPastAnyOffset = std::uint64_t{1} << 46;
    if (reinterpret_cast<std::uintptr_t>(data) >= kPastAnyOffset) return true;
    const Owned offset(PyObject_CallMethodNoArgs(object, torch.storage_offset));
    const Size skipped = offset ? PyLong_AsLongLong(offset.get()) : -1;
    if (skipped < 0) return false;
    return reinterpret_cast<std::intptr_t>(data) != skipped * item ||
           refuse("a tensor that has memory");
  }

  // Whether the type is one of kTypes. DLPack gives narrower integers the name of a byte.
  bool is_usual(PyObject* object) const {
    if (type_ == kTypes + kTypeCount) return false;
    if (item > 1) return true;
    const Owned dtype(PyObject_GetAttrString(object, "dtype"));
    if (!dtype) PyErr_Clear();
    return dtype.get() == torch.dtypes[type_ - kTypes];
  }

  // The next four need a usual type.
  const ElementType& type() const { return *type_; }

  bool read_fill(PyObject* value, Byte* to) const {
    if (double number; type_->numpy == NPY_VOID) {
      return read_number(value, number) && put_half_if_exact<BFloat16>(number, to);
    }
    const Owned dtype(reinterpret_cast<PyObject*>(PyArray_DescrFromType(type_->numpy)));
    return anypad::read_fill(value, reinterpret_cast<PyArray_Descr*>(dtype.get()), to);
  }

  // From torch's own allocator, so that it can be resized and shared as any other tensor.
  Owned new_like(const npy_intp* lengths, Order order, Tensor& made) const {
    npy_intp steps[kMaxRank];
    dense_strides(*this, order, lengths, 1, steps);
    return new_of_type(rank, lengths, steps, made);
  }

  Owned new_of_type(int axes, const npy_intp* lengths, const npy_intp* steps, Tensor& made) const {
    const Owned sizes(tuple_of(lengths, axes)), spacing(tuple_of(steps, axes));
    if (!sizes || !spacing) return nullptr;
    PyObject* const call[] = {sizes.get(), spacing.get(), torch.dtypes[type_ - kTypes]};
    Owned tensor(PyObject_Vectorcall(torch.allocate, call, 3, nullptr));
    if (!tensor || !made.read_layout(tensor.get())) return nullptr;
    ask_for_huge_pages(made);
    return tensor;
  }

  // Raw bytes for the types that are not in kTypes, or not in NumPy.
  PyObject* as_array_of(PyObject* owner) const {
    const bool raw = type_ == kTypes + kTypeCount || type_->numpy == NPY_VOID;
    PyArray_Descr* const dtype =
        raw ? PyArray_DescrNewFromType(NPY_VOID) : PyArray_DescrFromType(type_->numpy);
    if (!dtype) return nullptr;
    if (raw) PyDataType_SET_ELSIZE(dtype, item);
    PyObject* array = PyArray_NewFromDescr(&PyArray_Type, dtype, rank, shape, strides, data,
                                           NPY_ARRAY_WRITEABLE, nullptr);
    if (array && PyArray_SetBaseObject(as_array(array), Py_NewRef(owner)) < 0) Py_CLEAR(array);
    return array;
  }

 private:
  bool read_layout(PyObject* object) {
    auto* const tensor_type = reinterpret_cast<PyTypeObject*>(torch.tensor_type);
    if (!tensor_type || !PyObject_TypeCheck(object, tensor_type)) return refuse("a tensor");
    DLTensor given;
    if (torch.exchange->describe(object, &given) != 0) return false;
    if (given.device_type != 1 || given.rank > kMaxRank) return refuse("CPU memory, of 64 axes");
    item = (given.bits * given.lanes + 7) / 8;
    rank = given.rank;
    shape = lengths_;
    strides = steps_;
    for (int i = 0; i < rank; ++i) {
      lengths_[i] = given.shape[i];
      steps_[i] = given.strides[i] * item;
    }
    static Byte nothing;  // NumPy would allocate for a null pointer
    const bool empty = std::count(shape, shape + rank, 0);
    if (!given.data && !empty) return refuse("a tensor that has memory");
    data = empty ? &nothing : static_cast<Byte*>(given.data) + given.byte_offset;
    type_ = std::find_if(kTypes, kTypes + kTypeCount, [&](const ElementType& known) {
      return known.code == given.code && known.bits == given.bits && given.lanes == 1;
    });
    return true;
  }

  static bool refuse(const char* wanted) {
    PyErr_Format(PyExc_BufferError, "anypad's kernel needs %s", wanted);
    return false;
  }

  static PyObject* tuple_of(const npy_intp* numbers, int count) {
    PyObject* tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; ++i) {
      PyObject* const number = PyLong_FromSsize_t(numbers[i]);
      if (number) PyTuple_SET_ITEM(tuple, i, number);
      if (!number) Py_CLEAR(tuple);
    }
    return tuple;
  }

  const ElementType* type_;
  npy_intp lengths_[kMaxRank], steps_[kMaxRank];
};

inline PyObject* view(PyObject*, PyObject* object) {
  Tensor tensor;
  return tensor.describe(object) ? tensor.as_array_of(object) : nullptr;
}

}  // namespace anypad
