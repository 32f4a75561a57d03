// The adjoint of a pad: zeros where the data was cropped, and sums elsewhere.
#include "instruction_set.h"
#include "threads.h"

namespace anypad {
namespace {

// Writes the data of `plan` from `source`, which is laid out as its result or is one element.
void copy_to_data(const Plan& plan, const Byte* source, bool broadcast) {
  Plan copy = plan;
  copy.data = source;
  copy.padded = const_cast<Byte*>(plan.data);
  for (int i = 0; i < plan.rank; ++i) {
    const Axis& axis = plan.axes[i];
    copy.axes[i] = idle_axis(axis.length, broadcast ? 0 : axis.padded_stride, axis.data_stride);
  }
  execute(copy);
}

void zero_margin(Plan plan, int index, Size begin, Size end) {
  static constexpr Byte kZero[16] = {};
  if (begin == end) return;
  plan.axes[index].length = end - begin;
  plan.data += begin * plan.axes[index].data_stride;
  copy_to_data(plan, kZero, true);
}

void sum(const Plan& plan, const Axis& streams, Real real, Size bytes) {
  const Tiling tiling(plan, streams);
  const InstructionSet& set = instruction_set();
  parallel_for(plan.host, tiling.tiles(), bytes,
               [&](Size begin, Size end) { set.sum_tiles(tiling, real, begin, end); });
}

}  // namespace

void pad_gradient(const Request& request, Real real) {
  Plan plan(request);
  for (int i = 0; i < request.rank; ++i) {
    if (request.axes[i].length == 0) return;
    plan.axes[i] = idle_axis(request.axes[i].length, request.axes[i].data_stride, 0);
  }
  bool has_sums = false;
  Size bytes = request.item;
  for (int i = 0; i < request.rank; ++i) {
    Size skipped;
    Axis axis = cropped(request.axes[i], skipped);
    if (axis.count == 0) axis.length = 0;
    zero_margin(plan, i, 0, skipped);
    zero_margin(plan, i, skipped + axis.length, request.axes[i].length);
    if (axis.length == 0) return;
    plan.data += skipped * axis.data_stride;
    if (axis.fills_one_side()) plan.padded += drop_filled_side(axis) * axis.padded_stride;
    if (axis.mode == Mode::constant) {
      plan.padded += axis.lead * axis.padded_stride;
      axis = idle_axis(axis.length, axis.data_stride, axis.step * axis.padded_stride);
    }
    has_sums |= !axis.idle();
    bytes *= axis.count;
    plan.axes[i] = axis;
  }
  if (!has_sums) return copy_to_data(plan, plan.padded, false);

  const Size size = size_of(real);
  plan.axes[plan.rank++] = idle_axis(plan.item / size, size, size);  // a complex number's parts
  sort_axes(plan, &Axis::data_stride);
  merge_axes(plan);
  Axis& outer = plan.axes[0];
  const Size length = outer.length, part = length / kStreams, each = bytes / outer.count;
  // The 16-bit types wait for their conversions, not for memory.
  if (size > 2 && outer.idle() && part && is_streamed(bytes)) {
    outer.length = outer.count = part;
    sum(plan, idle_axis(kStreams, part * outer.data_stride, part * outer.padded_stride), real,
        kStreams * part * each);
    if (length % kStreams == 0) return;
    plan.data += kStreams * part * outer.data_stride;
    plan.padded += kStreams * part * outer.padded_stride;
    outer.length = outer.count = length % kStreams;
  }
  sum(plan, idle_axis(1, 0, 0), real, outer.count * each);
}

}  // namespace anypad
