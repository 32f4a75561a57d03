// A pad with one fill, as the fewest axes that describe it, in the result's memory order.
#pragma once

#include <cstdlib>

#include "axis.h"

namespace anypad {

// In a result too large for the near caches, a long run is cut into streams: see moves.h.
constexpr int kStreams = 4;
constexpr Size kStreamedBytes = 1 << 20, kShortestStream = 16 << 10;

struct Plan {
  // The axes are the caller's to set.
  explicit Plan(const Request& request)
      : host(request.host),
        data(request.data),
        padded(request.padded),
        item(request.item),
        rank(request.rank) {}

  const HostThreads* host;
  const Byte* data;
  Byte* padded;
  const Byte* fill = nullptr;  // one item, or null if no axis fills
  Size item;
  Size cell = 0;  // bytes that move as one: an item, and the contiguous unpadded axes around it
  int rank;
  int dense_from = 0;       // the result has no holes from this axis inward
  bool transposes = false;  // the data is contiguous along the axis before the last
  Axis axes[kMaxRank + 1];  // the fills between elements are a box of one more axis

  Size cells() const {
    Size total = 1;
    for (int level = 0; level < rank; ++level) total *= axes[level].count;
    return total;
  }
};

// Puts the largest `stride` first.
inline void sort_axes(Plan& plan, Size Axis::* stride) {
  Axis* const axes = plan.axes;
  for (int i = 1; i < plan.rank; ++i) {
    for (int j = i; j && std::abs(axes[j - 1].*stride) < std::abs(axes[j].*stride); --j) {
      std::swap(axes[j - 1], axes[j]);
    }
  }
}

// Leaves at least one axis.
inline void merge_axes(Plan& plan) {
  Axis* const axes = plan.axes;
  int rank = 0;
  for (int i = 0; i < plan.rank; ++i) {
    const Axis& axis = axes[i];
    if (axis.idle() && axis.count == 1) continue;
    Axis* const outer = rank ? &axes[rank - 1] : nullptr;
    // Fills and wraps mean the same when an element is cut into smaller ones.
    if (outer && axis.idle() && outer->step == 1 && outer->mode == outer->mode_after &&
        (outer->mode == Mode::constant || outer->mode == Mode::wrap) &&
        outer->data_stride == axis.data_stride * axis.count &&
        outer->padded_stride == axis.padded_stride * axis.count) {
      outer->length *= axis.count;
      outer->count *= axis.count;
      outer->lead *= axis.count;
      outer->data_stride = axis.data_stride;
      outer->padded_stride = axis.padded_stride;
    } else if (rank++ != i) {
      axes[rank - 1] = axis;
    }
  }
  if (rank == 0) axes[rank++] = idle_axis(1, plan.item, plan.item);
  plan.rank = rank;
}

// Where the data and the result are contiguous along different axes, puts those two last, so that
// a line of either is used whole while it is cached.
inline void find_transposition(Plan& plan) {
  constexpr Size kShortest = 16;  // bytes; shuffles do better on less
  Axis* const last = plan.axes + plan.rank - 1;
  Axis* const along = std::find_if(plan.axes, last, [&](const Axis& axis) {
    return axis.data_stride == plan.item && axis.length * plan.item >= kShortest;
  });
  plan.transposes = along != last && last->padded_stride == plan.item &&
                    last->data_stride >= kShortest && last->length * plan.item >= kShortest;
  if (plan.transposes) std::rotate(along, along + 1, last);
}

// Sets `cell` and `dense_from`.
inline void find_cell(Plan& plan) {
  // Threads share out cells, so a larger run of bytes stays an axis.
  constexpr Size kLargestCell = 16 << 10;
  const Axis* const axes = plan.axes;
  int rank = plan.rank;
  plan.cell = plan.item;
  const Axis& last = axes[rank - 1];
  if (rank > 1 && last.idle() && last.data_stride == plan.item && last.padded_stride == plan.item &&
      last.count * plan.item <= kLargestCell) {
    plan.cell *= axes[--rank].count;
  }
  plan.rank = rank;
  for (Size bytes = plan.cell; rank && axes[rank - 1].padded_stride == bytes;) {
    bytes *= axes[--rank].count;
  }
  plan.dense_from = rank;
}

// Simplifies the plan, and writes its result.
void execute(Plan& plan);

}  // namespace anypad
