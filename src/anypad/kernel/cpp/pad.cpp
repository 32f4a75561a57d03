// From a request to plans, and from a plan to threads.
#include "instruction_set.h"
#include "threads.h"

namespace anypad {

void execute(Plan& plan) {
  sort_axes(plan, &Axis::padded_stride);
  merge_axes(plan);
  find_transposition(plan);
  find_cell(plan);
  const InstructionSet& set = instruction_set();
  const Table* const table =
      set.shuffle_bytes && !plan.transposes ? table_for(plan, set.shuffle_bytes) : nullptr;
  const Size cells = plan.cells();
  parallel_for(plan.host, cells, cells * plan.cell,
               [&](Size begin, Size end) { set.write_cells(plan, table, begin, end); });
}

namespace {

// Fills elements [begin, end) of one axis of `rest`, `repeats` times, one element of data apart.
void fill_box(const Plan& rest, int index, Size begin, Size end, Size repeats, const Fill& fill) {
  if (begin >= end || repeats <= 0) return;
  const Axis& filled = rest.axes[index];
  Plan box = rest;
  box.data = fill.bytes;
  box.padded += begin * filled.padded_stride;
  for (int i = 0; i < rest.rank; ++i) {
    box.axes[i] = idle_axis(i == index ? end - begin : rest.axes[i].count,
                            fill.strides ? fill.strides[i] : 0, rest.axes[i].padded_stride);
  }
  box.axes[box.rank++] = idle_axis(repeats, 0, filled.step * filled.padded_stride);
  execute(box);
}

// Several fills, or a colour: what each one owns is a box, and a box is a broadcast copy.
// The later axis owns the corner, so peel the axes from the last. The data is what remains.
[[gnu::noinline]] void execute_in_boxes(Plan& rest, const Request& request, const Fill* fills) {
  for (int i = rest.rank - 1; i >= 0; --i) {
    Axis& axis = rest.axes[i];
    const AxisPad& pad = request.axes[i];
    if (axis.fills_one_side()) {
      if (axis.mode == Mode::constant) {
        fill_box(rest, i, 0, axis.lead, 1, fills[pad.fills[0]]);
      } else {
        fill_box(rest, i, axis.lead + axis.length, axis.count, 1, fills[pad.fills[1]]);
      }
      rest.padded += drop_filled_side(axis) * axis.padded_stride;
    }
    if (axis.mode != Mode::constant || axis.idle()) continue;
    const Fill &before = fills[pad.fills[0]], &after = fills[pad.fills[1]];
    const Size data_end = axis.length ? axis.lead + (axis.length - 1) * axis.step + 1 : 0;
    const Size after_start = std::clamp<Size>(axis.count - pad.after, 0, axis.count);
    fill_box(rest, i, 0, axis.lead, 1, before);
    fill_box(rest, i, axis.lead + 1, axis.lead + axis.step, axis.length - 1, before);
    fill_box(rest, i, data_end, after_start, 1, before);
    fill_box(rest, i, after_start, axis.count, 1, after);
    if (axis.length == 0) return;
    rest.padded += axis.lead * axis.padded_stride;
    axis = idle_axis(axis.length, axis.data_stride, axis.step * axis.padded_stride);
  }
  execute(rest);
}

}  // namespace

bool is_valid(const AxisPad& pad) {
  const auto fits = [](Size size) { return size >= -kLargestSize && size <= kLargestSize; };
  Size gaps;
  if (__builtin_mul_overflow(std::max<Size>(pad.length - 1, 0), pad.interior, &gaps)) return false;
  if (!fits(gaps) || !fits(pad.length) || !fits(pad.before) || !fits(pad.after)) return false;
  const Size count = pad.padded_length();
  if (pad.interior < 0 || count < 0 || !fits(count) || !fits(pad.spread())) return false;
  if (pad.mode != pad.mode_after) {
    return pad.before > 0 && pad.after > 0 && pad.length > 0 && pad.interior == 0;
  }
  if (pad.mode == Mode::constant) return true;
  const Size crop = std::min<Size>(pad.before, 0) + std::min<Size>(pad.after, 0);
  return pad.interior == 0 && (count == 0 || pad.length + (pad.crop_first ? crop : 0) > 0);
}

void pad(const Request& request, const Fill* fills) {
  if (request.item == 0) return;
  Plan plan(request);
  bool one_fill = true, has_data = true;
  const auto note = [&](const Fill& fill) {
    if (!plan.fill) plan.fill = fill.bytes;
    one_fill &= !fill.strides &&
                (fill.bytes == plan.fill || std::memcmp(fill.bytes, plan.fill, plan.item) == 0);
  };
  for (int i = 0; i < request.rank; ++i) {
    const AxisPad& pad = request.axes[i];
    Size skipped;
    const Axis& axis = plan.axes[i] = cropped(pad, skipped);
    if (axis.count == 0) return;
    has_data &= axis.length > 0;
    plan.data += skipped * axis.data_stride;
    if (axis.idle()) continue;
    if (axis.mode == Mode::constant && (pad.before > 0 || pad.interior > 0)) {
      note(fills[pad.fills[0]]);
    }
    if (axis.mode_after == Mode::constant && pad.after > 0) note(fills[pad.fills[1]]);
  }
  if (one_fill && has_data) return execute(plan);
  execute_in_boxes(plan, request, fills);
}

}  // namespace anypad
