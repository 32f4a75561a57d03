// One axis of a pad, with its crop taken off, as runs of fill, forward, backward and repeat.
#pragma once

#include <algorithm>
#include <utility>

#include "kernel.h"

namespace anypad {

struct Span {
  Size begin, end;
};

// Whether `size` divides a power of two.
constexpr bool divides(Size size, Size power) { return size <= power && (size & (size - 1)) == 0; }

struct Axis {
  Size length;  // elements of the data that are read
  Size count;   // elements of the result
  Size lead;    // where the first element read stands in the result
  Size step;    // from one element to the next in the result: 1 + interior
  Size data_stride, padded_stride;
  Mode mode, mode_after;

  bool idle() const { return lead == 0 && length == count; }

  // The distance at which the result repeats, or 0 if it does not.
  Size period() const { return mode == mode_after ? period_of(mode) : 0; }

  bool fills_one_side() const { return (mode == Mode::constant) != (mode_after == Mode::constant); }

  Size period_of(Mode border) const {
    switch (border) {
      case Mode::constant:
      case Mode::edge:
        return 0;
      case Mode::reflect:
        return 2 * length - 2;
      case Mode::symmetric:
        return 2 * length;
      case Mode::wrap:
        return length;
    }
    __builtin_unreachable();
  }
};

inline Axis idle_axis(Size length, Size data_stride, Size padded_stride) {
  return {length, length, 0, 1, data_stride, padded_stride, Mode::constant, Mode::constant};
}

// Of an axis that has a fill on one side only, leaves the data and the other side.
// Returns how many elements that takes from the result's start.
inline Size drop_filled_side(Axis& axis) {
  if (axis.mode_after == Mode::constant) {
    axis.count = axis.lead + axis.length;
    axis.mode_after = axis.mode;
    return 0;
  }
  axis.count -= axis.lead;
  axis.mode = axis.mode_after;
  return std::exchange(axis.lead, 0);
}

// The axis without its crop. `skipped` is how many elements that takes from the data's start.
inline Axis cropped(const AxisPad& pad, Size& skipped) {
  Axis axis = idle_axis(pad.length, pad.data_stride, pad.padded_stride);
  axis.count = pad.padded_length();
  axis.lead = pad.before;
  skipped = 0;
  if (pad.length > 1) axis.step += pad.interior;
  const bool only_crops = pad.before <= 0 && pad.after <= 0;
  if ((pad.before < 0 || pad.after < 0) &&
      (pad.mode == Mode::constant || pad.crop_first || only_crops)) {
    const auto cut = [&](Size width) { return width < 0 ? (-width - 1) / axis.step + 1 : 0; };
    axis.length = std::max<Size>(pad.length - cut(pad.before) - cut(pad.after), 0);
    skipped = axis.length ? cut(pad.before) : 0;
    axis.lead += skipped * axis.step;
  }
  if (axis.length == 0) axis.lead = 0;
  if (axis.length <= 1) axis.step = 1;
  if (!axis.idle()) {
    const auto simplest = [&](Mode mode) {
      return mode != Mode::constant && axis.length == 1 ? Mode::edge : mode;
    };
    axis.mode = simplest(pad.mode);
    axis.mode_after = simplest(pad.mode_after);
    // A result far from its data is as one nearby, whose offsets cannot overflow.
    if ((axis.lead < -axis.length || axis.lead > axis.count) && axis.period() > 0)
      axis.lead %= axis.period();
  }
  return axis;
}

constexpr Size kFill = -1;

// `count` elements of the result, read from `source` on, `direction` (1, 0 or -1) apart.
struct Run {
  Size source, direction, count;
};

inline Size modulo(Size value, Size period) {
  if (value < 0) value += period;
  if (value >= 0 && value < period) return value;
  value %= period;
  return value < 0 ? value + period : value;
}

// The longest run that starts at `index` of the result and stops by `end`.
inline Run run_at(const Axis& axis, Size index, Size end) {
  const Size at = index - axis.lead, length = axis.length, left = end - index;
  const auto run = [&](Size source, Size direction, Size count) {
    return Run{source, direction, std::min(count, left)};
  };
  if (at >= 0 && at < length && axis.step == 1) return run(at, 1, length - at);
  // In every mode, a run of the border before the data ends where the data starts.
  const Mode mode = at < 0 ? axis.mode : axis.mode_after;
  switch (mode) {
    case Mode::constant:
      if (at < 0) return run(kFill, 0, -at);
      if (at > (length - 1) * axis.step) return run(kFill, 0, left);
      if (at % axis.step) return run(kFill, 0, axis.step - at % axis.step);
      return run(at / axis.step, 1, 1);
    case Mode::edge:
      return at < 0 ? run(0, 0, -at) : run(length - 1, 0, left);
    case Mode::reflect:
    case Mode::symmetric:
    case Mode::wrap: {
      const Size period = axis.period_of(mode), phase = modulo(at, period);
      if (phase < length) return run(phase, 1, length - phase);
      return run(period - phase - (mode == Mode::symmetric), -1, period - phase);
    }
  }
  __builtin_unreachable();
}

}  // namespace anypad
