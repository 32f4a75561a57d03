// The kernel's interface: bytes, strides and an output buffer. Nothing here knows Python.
#pragma once

#include <cstdint>
#include <vector>

namespace anypad {

using Byte = unsigned char;
using Size = std::int64_t;

constexpr int kMaxRank = 64;                  // NumPy's limit
constexpr Size kLargestSize = Size{1} << 61;  // LARGEST_SIZE in core/spec.py

enum class Mode : Size { constant, edge, reflect, symmetric, wrap };  // in the order of MODES

// AxisPad of core/spec.py, with the axis's length and its strides in bytes.
struct AxisPad {
  Size length, before, after, interior;
  Size data_stride, padded_stride;
  Mode mode, mode_after;  // they differ only if both widths are positive
  bool crop_first;
  int fills[2];

  Size spread() const { return length > 1 ? length + (length - 1) * interior : length; }
  Size padded_length() const { return spread() + before + after; }
};

// The threads of the library that owns the data, as torch's stable C interface gives them.
struct HostThreads {
  int (*parallel_for)(Size begin, Size end, Size grain, void (*work)(Size, Size, void*), void*);
  int (*count)(std::uint32_t* threads);
};

struct Request {
  Byte* data;
  Byte* padded;
  Size item;  // bytes an element
  int rank;
  AxisPad axes[kMaxRank];
  const HostThreads* host = nullptr;  // or anypad's own pool
};

struct Fill {
  const Byte* bytes;
  const Size* strides;  // one an axis, or null for a single element
};

enum class Real { float16, bfloat16, float32, float64 };

constexpr Size size_of(Real real) {
  return real == Real::float64 ? 8 : real == Real::float32 ? 4 : 2;
}

// Whether the axis has a result, by the rules of PadSpec.output_shape.
bool is_valid(const AxisPad& pad);

// Writes `padded` from `data`. The axes must be valid, and the buffers must not overlap.
void pad(const Request& request, const Fill* fills);

// Writes `data` from `padded`: each element is the sum of those that a pad would copy it to.
// An item of two reals is a complex number.
void pad_gradient(const Request& request, Real real);

void set_num_threads(int count);
int get_num_threads();

// The names of the instruction sets that this CPU runs, the default last.
std::vector<const char*> instruction_sets();
void use_instruction_set(int index);

}  // namespace anypad
