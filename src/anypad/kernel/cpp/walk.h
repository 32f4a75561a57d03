// Writes a range of a plan's cells, in memory order. Compiled once an instruction set.

template <int N>
class Walk {
 public:
  Walk(const Plan& plan, const Table* table, Streams<N> streams)
      : plan_(plan), table_(table), streams_(streams), last_(plan.rank - 1) {
    has_vector_ = plan.fill && with_integer(plan.item, [&](auto unit) {
                    fill_ = splat<decltype(unit)>(plan.fill);
                  });
    if (plan.fill && plan.item == kLane) {
      for (int i = 0; i < kVector; ++i) fill_[i] = plan.fill[i % kLane];
      has_vector_ = true;
    }
  }

  // Cells [begin, end) of the part of the result at `to`, which has `cells` in all.
  // Here and below, a null `from` means that an outer axis has chosen the fill.
  void range(int level, Byte* to, const Byte* from, Size begin, Size end, Size cells) const {
    const Axis& axis = plan_.axes[level];
    if (end - begin == cells) return each(level, to, from, {1, cells * plan_.cell, 0});
    const Size inner = cells / axis.count;
    while (begin < end) {
      const Size index = begin / inner, start = index * inner;
      Size stop = end / inner * inner;
      if (begin == start && stop > start) {
        span(level, to, from, index, stop / inner);
      } else {
        stop = std::min(end, start + inner);
        range(level + 1, to + index * axis.padded_stride,
              source(axis, from, run_at(axis, index, index + 1)), begin - start, stop - start,
              inner);
      }
      begin = stop;
    }
  }

 private:
  template <int>
  friend class Walk;

  static const Byte* source(const Axis& axis, const Byte* from, const Run& run) {
    return from && run.source != kFill ? from + run.source * axis.data_stride : nullptr;
  }

  // Calls `write(walk, steps)`, with a walk of several streams if this is a long run of data.
  // Returns how many of `steps` that covers: streams are equal, so a few may be left.
  template <class Write>
  ANYPAD_INLINE Size write_some(Steps steps, const Byte* from, const Write& write) const {
    const Size part = steps.count / kStreams;
    if (N > 1 || !from || plan_.transposes || part * steps.to < kShortestStream ||
        !is_streamed(plan_.cells() * plan_.cell)) {
      write(*this, steps);
      return steps.count;
    }
    write(Walk<kStreams>(plan_, table_, {part * steps.to, part * steps.from}),
          Steps{part, steps.to, steps.from});
    return part * kStreams;
  }

  // Elements [begin, end) of one axis, with all that is inside them.
  void span(int level, Byte* to, const Byte* from, Size begin, Size end) const {
    if (level == last_) return rows(to, from, {1, 0, 0}, begin, end);
    const Axis& axis = plan_.axes[level];
    while (begin < end) {
      const Run run = run_at(axis, begin, end);
      const Byte* const start = source(axis, from, run);
      const Steps steps{run.count, axis.padded_stride,
                        start ? run.direction * axis.data_stride : 0};
      Byte* const place = to + begin * axis.padded_stride;
      begin += write_some(steps, start, [&](const auto& walk, Steps some) {
        walk.each(level + 1, place, start, some);
      });
    }
  }

  // The whole of one axis, at each of `steps`.
  void each(int level, Byte* to, const Byte* from, Steps steps) const {
    if (from && table_ && level == table_->level) {
      if (table_->body_bytes) return write_rows(*table_, to, from, steps, fill_, streams_);
      if (write_groups(*table_, to, from, steps, fill_, streams_)) return;
    }
    const Size count = plan_.axes[level].count;
    if (!from && level > plan_.dense_from) {
      fill(to, {1, 0, 0}, steps.count * steps.to);
    } else if (level == last_) {
      // Each run crosses many rows, but only as many as stay in the first cache for the next run.
      constexpr Size kTileBytes = 8192, kLine = 64;
      const Size bytes = count * plan_.cell;
      Size tile = steps.count * bytes <= kTileBytes ? steps.count : kTileBytes / bytes + 1;
      if (plan_.transposes) tile = kLine / plan_.cell + !divides(plan_.cell, kLine);
      for (Size i = 0; i < steps.count; i += tile) {
        const Steps some{std::min(tile, steps.count - i), steps.to, steps.from};
        rows(to + i * steps.to, from + i * steps.from, some, 0, count);
      }
    } else {
      for (Size i = 0; i < steps.count; ++i) {
        span(level, to + i * steps.to, from + i * steps.from, 0, count);
      }
    }
  }

  // Cells [begin, end) of the last axis, in each of `steps`.
  void rows(Byte* to, const Byte* from, Steps steps, Size begin, Size end) const {
    const Axis& axis = plan_.axes[last_];
    const Size stride = axis.padded_stride, period = axis.period();
    if (!from) return fill_cells(to + begin * stride, steps, end - begin);
    if (axis.step > 1) return spread(to, from, steps, begin, end);
    const bool repeats = period && (end - begin) / 8 > period && stride == plan_.cell;
    const Size stop = repeats ? begin + period : end;
    for (Size index = begin; index < stop;) {
      Run run = run_at(axis, index, stop);
      if (run.source == kFill) {
        fill_cells(to + index * stride, steps, run.count);
      } else {
        const Byte* const start = from + run.source * axis.data_stride;
        const Steps cells{run.count, stride, run.direction * axis.data_stride};
        run.count = write_some(cells, start, [&](const auto& walk, Steps some) {
          move(to + index * stride, start, steps, some, plan_.cell, walk.streams_);
        });
      }
      index += run.count;
    }
    for (Size row = 0; repeats && row < steps.count; ++row) {
      Byte* const start = to + row * steps.to + begin * stride;
      for (int i = 0; i < N; ++i) {
        extend(start + i * streams_.to, period * stride, (end - begin) * stride);
      }
    }
  }

  // Interior padding has a run an element, so fill a cached stretch and lay the data over it.
  [[gnu::noinline]] void spread(Byte* to, const Byte* from, Steps steps, Size begin,
                                Size end) const {
    const Axis& axis = plan_.axes[last_];
    const auto elements_before = [&](Size index) {
      return std::clamp<Size>((index - axis.lead + axis.step - 1) / axis.step, 0, axis.length);
    };
    for (Size stop; begin < end; begin = stop) {
      stop = std::min(end, begin + 8192 / plan_.cell + 1);
      fill_cells(to + begin * axis.padded_stride, steps, stop - begin);
      const Size first = elements_before(begin), count = elements_before(stop) - first;
      if (count == 0) continue;
      move(to + (axis.lead + first * axis.step) * axis.padded_stride,
           from + first * axis.data_stride, steps,
           {count, axis.step * axis.padded_stride, axis.data_stride}, plan_.cell, streams_);
    }
  }

  void fill_cells(Byte* to, Steps steps, Size count) const {
    const Size stride = plan_.axes[last_].padded_stride;
    if (stride == plan_.cell) return fill(to, steps, count * stride);
    for (Size row = 0; row < steps.count; ++row) {
      fill(to + row * steps.to, {count, stride, 0}, plan_.cell);
    }
  }

  void fill(Byte* to, Steps steps, Size bytes) const {
    for (int i = 0; i < N; ++i) fill_stream(to + i * streams_.to, steps, bytes);
  }

  void fill_stream(Byte* to, Steps steps, Size bytes) const {
    const Steps places{steps.count, steps.to, 0};
    if (!has_vector_) {
      move(to, plan_.fill, places, {bytes / plan_.item, plan_.item, 0}, plan_.item);
    } else if (bytes < kVector) {
      copy_rows(to, reinterpret_cast<const Byte*>(&fill_), places, bytes);
    } else {
      for (Size i = 0; i < steps.count; ++i) repeat(to + i * steps.to, fill_, bytes, plan_.item);
    }
  }

  Vector fill_{};
  bool has_vector_;
  const Plan& plan_;
  const Table* const table_;
  const Streams<N> streams_;
  const int last_;
};

void write_cells(const Plan& plan, const Table* table, Size begin, Size end) {
  Walk<1>(plan, table, {}).range(0, plan.padded, plan.data, begin, end, plan.cells());
}
