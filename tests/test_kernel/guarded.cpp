// Random pads and gradients against a naive formula, on each instruction set,
// with every buffer against a guard page. It needs no Python, so it also runs
// under an emulator.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <random>

#include "../../src/anypad/kernel/cpp/halves.h"
#include "../../src/anypad/kernel/cpp/kernel.h"

using namespace anypad;

namespace {

std::mt19937_64 generator;

Size between(Size low, Size high) {
  return low + generator() % (high - low + 1);
}

template <class T> T one_of(std::initializer_list<T> choices) {
  return choices.begin()[between(0, choices.size() - 1)];
}

// An array of random bytes whose first or last byte touches a page that cannot
// be accessed.
class Guarded {
public:
  Guarded(const std::vector<Size> &shape, const std::vector<int> &order,
          Size item)
      : strides(shape.size()) {
    const bool dense = between(0, 3);
    Size stride = item, start = 0, extent = item;
    for (const int axis : order) {
      stride *= dense ? 1 : one_of({1, 1, 2});
      const Size reach = stride * std::max<Size>(shape[axis] - 1, 0);
      const bool reversed = !dense && between(0, 3) == 0;
      strides[axis] = reversed ? -stride : stride;
      start += reversed ? reach : 0;
      extent += reach;
      stride += reach;
    }
    const Size page = sysconf(_SC_PAGESIZE),
               usable = (extent + page - 1) / page * page;
    mapped_ = usable + 2 * page;
    map_ = static_cast<Byte *>(
        mmap(nullptr, mapped_, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0));
    if (map_ == MAP_FAILED ||
        mprotect(map_ + page, usable, PROT_READ | PROT_WRITE))
      std::abort();
    begin = map_ + page + (between(0, 1) ? usable - extent : 0);
    end = begin + extent;
    origin = begin + start;
    for (Size at = 0; at < usable; at += 8) {
      const std::uint64_t bits = generator();
      std::memcpy(map_ + page + at, &bits, 8);
    }
  }
  Guarded(const Guarded &) = delete;
  ~Guarded() { munmap(map_, mapped_); }

  std::vector<Size> strides;
  Byte *begin, *end, *origin;

private:
  Byte *map_;
  Size mapped_;
};

// As core/formula.py: the element that `index` copies, or -1 - slot for a fill.
Size source(const AxisPad &pad, Size index) {
  const Size position = index - pad.before;
  const Size start = pad.crop_first ? std::max<Size>(-pad.before, 0) : 0;
  const Size size =
      pad.length - start + (pad.crop_first ? std::min<Size>(pad.after, 0) : 0);
  const Size offset = position - start;
  const auto mod = [](Size value, Size period) {
    return (value % period + period) % period;
  };
  switch (position < 0 ? pad.mode : pad.mode_after) {
  case Mode::constant:
    if (position >= 0 && position >= pad.spread())
      return -1 - pad.fills[1];
    if (position < 0 || position % (pad.interior + 1))
      return -1 - pad.fills[0];
    return position / (pad.interior + 1);
  case Mode::edge:
    return start + std::clamp<Size>(offset, 0, size - 1);
  case Mode::reflect: {
    const Size period = std::max<Size>(2 * size - 2, 1);
    return start + std::min(mod(offset, period), mod(-offset, period));
  }
  case Mode::symmetric:
    return start + std::min(mod(offset, 2 * size), mod(-1 - offset, 2 * size));
  case Mode::wrap:
    return start + mod(offset, size);
  }
  std::abort();
}

// Calls `visit(padded, data, slot)` for each element of the result. A fill has
// a slot and no data.
template <class Visit>
void each_element(const Request &request, const Visit &visit, int level = 0,
                  Size padded = 0, Size data = 0, int slot = -1) {
  if (level == request.rank)
    return visit(padded, data, slot);
  const AxisPad &pad = request.axes[level];
  for (Size i = 0; i < pad.padded_length(); ++i) {
    const Size from = source(pad, i);
    each_element(request, visit, level + 1, padded + i * pad.padded_stride,
                 data + from * pad.data_stride, from < 0 ? -1 - from : slot);
  }
}

AxisPad random_axis(Size length, int slots) {
  const Size widest = one_of({1, 2, 4, 4, 12, 70}),
             lowest = between(0, 5) ? 0 : -3;
  const Mode mode = static_cast<Mode>(between(0, 4));
  AxisPad pad{length,
              between(lowest, widest),
              between(lowest, widest),
              0,
              0,
              0,
              mode,
              between(0, 3) ? mode : static_cast<Mode>(between(0, 4)),
              between(0, 1) == 1,
              {int(between(0, slots - 1)), int(between(0, slots - 1))}};
  if (pad.mode == Mode::constant && between(0, 4) == 0)
    pad.interior = between(1, 3);
  if (between(0, 2) && is_valid(pad))
    return pad;
  return {length, 0, 0, 0, 0, 0, Mode::constant, Mode::constant, true, {}};
}

// A request of at most `bytes`, with no buffers yet. A large one uses most of
// them.
Request random_request(Size item, Size bytes) {
  for (;;) {
    Request request{nullptr, nullptr, item, int(between(1, 4)), {}};
    const int slots = one_of({1, 1, 1, 2});
    Size total = item, data = item;
    for (int i = 0; i < request.rank; ++i) {
      const Size longest =
          one_of<Size>({4, 10, 40, 300, i == 0 ? bytes / 8 : 40});
      request.axes[i] =
          random_axis(between(between(0, 30) > 0, longest), slots);
      total *= std::max<Size>(request.axes[i].padded_length(), 1);
      data *= std::max<Size>(request.axes[i].length, 1);
    }
    if (std::max(total, data) <= bytes &&
        (bytes < 1 << 20 || total > bytes * 0.7))
      return request;
  }
}

// Gives the request its buffers for as long as `check(data, padded)` runs.
template <class Check> bool with_buffers(Request &request, const Check &check) {
  std::vector<Size> shape, padded_shape;
  for (int i = 0; i < request.rank; ++i) {
    shape.push_back(request.axes[i].length);
    padded_shape.push_back(request.axes[i].padded_length());
  }
  std::vector<int> order(request.rank); // innermost first
  std::iota(order.rbegin(), order.rend(), 0);
  if (between(0, 4) == 0)
    std::shuffle(order.begin(), order.end(), generator);
  Guarded data(shape, order, request.item),
      padded(padded_shape, order, request.item);
  request.data = data.origin;
  request.padded = padded.origin;
  for (int i = 0; i < request.rank; ++i) {
    request.axes[i].data_stride = data.strides[i];
    request.axes[i].padded_stride = padded.strides[i];
  }
  return check(data, padded);
}

bool pad_is_right(Size bytes) {
  Request request =
      random_request(one_of({1, 1, 2, 3, 4, 4, 8, 12, 16, 40}), bytes);
  const Guarded first({}, {}, request.item), second({}, {}, request.item);
  const Fill fills[] = {{first.origin, nullptr}, {second.origin, nullptr}};
  return with_buffers(request, [&](Guarded &data, Guarded &padded) {
    const std::vector<Byte> before(padded.begin, padded.end);
    std::vector<Byte> want =
        before; // the holes of a strided result must stay as they are
    each_element(request, [&](Size to, Size from, int slot) {
      std::memcpy(&want[padded.origin - padded.begin + to],
                  slot < 0 ? data.origin + from : fills[slot].bytes,
                  request.item);
    });
    // A small pad gets its table only once it has recurred.
    for (int calls = want.size() < 50000 ? 14 : 1; calls; --calls) {
      std::copy(before.begin(), before.end(), padded.begin);
      pad(request, fills);
      if (!std::equal(want.begin(), want.end(), padded.begin))
        return false;
    }
    return true;
  });
}

template <class T> void put(Byte *to, float value) {
  T stored;
  if constexpr (sizeof(T) == 2) {
    stored = T::nearest(value);
  } else {
    stored = value;
  }
  std::memcpy(to, &stored, sizeof stored);
}

template <class T> bool gradient_is_right(Real real, Size bytes) {
  Request request = random_request(sizeof(T), bytes);
  return with_buffers(request, [&](Guarded &data, Guarded &padded) {
    const Size origin = data.origin - data.begin;
    std::vector<Byte> want(data.begin, data.end);
    std::vector<float> sums(want.size() / sizeof(T));
    each_element(request, [&](Size to, Size from, int slot) {
      const float whole =
          between(-50, 50); // so that the sum is exact in any order
      put<T>(padded.origin + to, whole);
      if (slot < 0)
        sums[(origin + from) / sizeof(T)] += whole;
    });
    Request unpadded = request;
    for (AxisPad &pad : unpadded.axes)
      pad.before = pad.after = pad.interior = 0;
    each_element(unpadded, [&](Size, Size at, int) {
      put<T>(&want[origin + at], sums[(origin + at) / sizeof(T)]);
    });
    pad_gradient(request, real);
    return std::equal(want.begin(), want.end(), data.begin);
  });
}

bool case_is_right(int number) {
  generator.seed(number);
  set_num_threads(between(1, 4));
  const Size bytes = number % 43 == 0 ? 3000000 : one_of({3000, 60000});
  switch (number % 12) {
  case 0:
    return gradient_is_right<Float16>(Real::float16, bytes);
  case 1:
    return gradient_is_right<BFloat16>(Real::bfloat16, bytes);
  case 2:
    return gradient_is_right<float>(Real::float32, bytes);
  case 3:
    return gradient_is_right<double>(Real::float64, bytes);
  default:
    return pad_is_right(bytes);
  }
}

} // namespace

int main(int count, char **arguments) {
  const int cases = count > 1 ? std::atoi(arguments[1]) : 3000;
  const auto names = instruction_sets();
  for (std::size_t set = 0; set < names.size(); ++set) {
    use_instruction_set(set);
    for (int number = 0; number < cases; ++number) {
      if (case_is_right(number))
        continue;
      std::printf("%s: case %d is wrong\n", names[set], number);
      return 1;
    }
    std::printf("%s: %d cases are right\n", names[set], cases);
  }
}
