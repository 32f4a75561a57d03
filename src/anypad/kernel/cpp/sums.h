// The adjoint of a plan, a tile of the data at a time. Compiled once an instruction set.
//
// One run from each axis makes a box of the gradient, which is added to a box of the tile. The
// tile stays in the cache meanwhile, and belongs to one thread, so the order of each sum is fixed.

// One element of a border, and the element of the data that it is added to. In bytes.
struct Tap {
  Size to, from;
};

template <class Real, int N>
ANYPAD_INLINE void add_taps(Byte* to, const Byte* from, const Tap* next, const Tap* end,
                            Streams<N> streams) {
  for (; next != end; ++next) {
    const Tap tap = *next;
    for (int i = 0; i < N; ++i) {
      Byte* const place = to + tap.to + i * streams.to;
      const Real sum = read<Real>(place) + read<Real>(from + tap.from + i * streams.from);
      std::memcpy(place, &sum, sizeof sum);
    }
  }
}

// Whether all of the axis's data stands in the result.
inline bool is_uncropped(const Axis& axis) {
  return axis.lead >= 0 && axis.lead + axis.length <= axis.count;
}

// Rows whose borders are a few elements: each is copied and summed while its memory is on the way.
template <class Real>
class ThinRows {
 public:
  // `whole` is whether a tile spans the axis.
  ThinRows(const Axis& axis, bool whole) : lead_(axis.lead * kSize), bytes_(axis.length * kSize) {
    const Size end = axis.lead + axis.length;
    if (!whole || axis.data_stride != kSize || axis.padded_stride != kSize || bytes_ < kVector ||
        !is_uncropped(axis) || axis.count - axis.length > kMostTaps) {
      return;
    }
    for (Size index = 0; index < axis.count; ++index) {
      if (index == axis.lead) index = end;
      if (index < axis.count)
        taps_[count_++] = {run_at(axis, index, index + 1).source * kSize, index * kSize};
    }
  }

  bool apply() const { return count_ > 0; }

  // Writes a row at each place of the `rank` axes outside it.
  template <int N>
  void write(Byte* to, const Byte* from, const Steps* axes, int rank, Streams<N> streams) const {
    const Steps rows = rank ? axes[0] : Steps{1, 0, 0};
    const Size lead = lead_, bytes = bytes_;
    const Tap* const end = taps_ + count_;
    for (Size left = rows.count; left; --left, to += rows.to, from += rows.from) {
      if (rank > 1) {
        write(to, from, axes + 1, rank - 1, streams);
        continue;
      }
      copy_vectors(to, from + lead, bytes, streams);
      add_taps<Real>(to, from, taps_, end, streams);
    }
  }

 private:
  static constexpr Size kSize = sizeof(Real), kMostTaps = 4;

  const Size lead_, bytes_;
  int count_ = 0;
  Tap taps_[kMostTaps];
};

// Planes as small as a network's last, whose boxes would be too short to repay their loops.
template <class Real>
class SmallPlanes {
 public:
  explicit SmallPlanes(const Plan& plan) {
    if (plan.rank < 3) return;
    const Axis &rows = plan.axes[plan.rank - 2], &cells = plan.axes[plan.rank - 1];
    const Size elements = rows.length * cells.length;
    if (rows.idle() || cells.idle() || !is_uncropped(rows) || !is_uncropped(cells) ||
        cells.data_stride != kSize || cells.padded_stride != kSize || elements > Tiling::kReals ||
        rows.count * cells.count - elements > kMostTaps) {
      return;
    }
    rows_ = {rows.length, rows.data_stride, rows.padded_stride};
    lead_ = rows.lead * rows.padded_stride + cells.lead * kSize;
    bytes_ = cells.length * kSize;
    for (Size row = 0; row < rows.count; ++row) {
      const bool in_data = row >= rows.lead && row < rows.lead + rows.length;
      const Size to = run_at(rows, row, row + 1).source * rows.data_stride;
      for (Size cell = 0; cell < cells.count; ++cell) {
        if (in_data && cell == cells.lead) cell += cells.length;
        if (cell == cells.count) break;
        taps_[count_++] = {to + run_at(cells, cell, cell + 1).source * kSize,
                           row * rows.padded_stride + cell * kSize};
      }
    }
  }

  bool apply() const { return count_ > 0; }

  // Writes a plane at each place of the `rank` axes outside it.
  template <int N>
  void write(Byte* to, const Byte* from, const Steps* axes, int rank, Streams<N> streams) const {
    const Steps planes = axes[0];
    if (rank > 1) {
      for (Size i = 0; i < planes.count; ++i) {
        write(to + i * planes.to, from + i * planes.from, axes + 1, rank - 1, streams);
      }
      return;
    }
    // Each tap serves a group of neighbouring planes. Those of distant streams would often share
    // their low address bits, and the CPU would take their loads to depend on each other's stores.
    const Size grouped = planes.count / kGroup * kGroup;
    for (int i = 0; i < N; ++i, to += streams.to, from += streams.from) {
      write_groups<kGroup>(to, from, {grouped, planes.to, planes.from});
      write_groups<1>(to + grouped * planes.to, from + grouped * planes.from,
                      {planes.count - grouped, planes.to, planes.from});
    }
  }

 private:
  static constexpr Size kSize = sizeof(Real), kMostTaps = 64;
  static constexpr int kGroup = 4;

  template <int kPlanes>
  [[gnu::noinline]] void write_groups(Byte* to, const Byte* from, Steps planes) const {
    const Steps rows = rows_;
    const Streams<kPlanes> group{planes.to, planes.from};
    with_copy(bytes_, [=, lead = lead_, taps = taps_, end = taps_ + count_](auto copy) {
      for (Size plane = 0; plane < planes.count; plane += kPlanes) {
        Byte* const sums = to + plane * planes.to;
        const Byte* const padded = from + plane * planes.from;
        for (Size row = 0; row < rows.count; ++row) {
          for (int i = 0; i < kPlanes; ++i) {
            copy(sums + row * rows.to + i * group.to,
                 padded + lead + row * rows.from + i * group.from);
          }
        }
        add_taps<Real>(sums, padded, taps, end, group);
      }
    });
  }

  Steps rows_{};
  Size lead_ = 0, bytes_ = 0;
  int count_ = 0;
  Tap taps_[kMostTaps];
};

template <class Real, class Sum>
class Adjoint {
 public:
  explicit Adjoint(const Tiling& tiling)
      : tiling_(tiling),
        plan_(tiling.plan),
        streams_{tiling.streams.length, tiling.streams.data_stride, tiling.streams.padded_stride},
        thin_(plan_.axes[plan_.rank - 1], plan_.axes[plan_.rank - 1].length <= Tiling::kReals),
        small_(plan_) {}

  void tile(Size number) {
    const int rank = plan_.rank;
    Byte* data = const_cast<Byte*>(plan_.data);
    Size summed_bytes = sizeof(Sum);
    bool covered = true;
    for (int i = rank - 1; i >= 0; --i) {
      const Axis& axis = plan_.axes[i];
      const Span span = spans_[i] = tiling_.span(i, number);
      data += span.begin * axis.data_stride;
      strides_[i] = kInPlace ? axis.data_stride : summed_bytes;
      summed_bytes *= span.end - span.begin;
      covered &= span.begin + axis.lead >= 0 && span.end + axis.lead <= axis.count;
    }
    alignas(64) Byte buffer[kInPlace ? 1 : Tiling::kReals * sizeof(Sum)];
    Byte* const sums = kInPlace ? data : buffer;
    if (!covered) {
      const Sum zero = 0;
      for (int i = 0; i < rank; ++i) box_[i] = {spans_[i].end - spans_[i].begin, strides_[i], 0};
      Transfer<Sum, Sum, false>::box(sums, reinterpret_cast<const Byte*>(&zero), box_, rank,
                                     {streams_.count, streams_.to, 0});
    }
    blank_ = covered;
    runs(0, sums, plan_.padded);
    if constexpr (!kInPlace) {
      for (int i = 0; i < rank; ++i) {
        box_[i] = {spans_[i].end - spans_[i].begin, plan_.axes[i].data_stride, strides_[i]};
      }
      Transfer<Real, Sum, false>::box(data, sums, box_, rank, streams_);
    }
  }

 private:
  static constexpr bool kInPlace = std::is_same_v<Real, Sum>;

  // The data's own place comes first on each axis, so the first box is the whole tile.
  void runs(int level, Byte* to, const Byte* from) {
    if constexpr (kInPlace) {
      const auto write_with = [&](const auto& writer) {
        blank_ = false;
        if (streams_.count == 1) return writer.write(to, from, box_, level, Streams<1>{});
        writer.write(to, from, box_, level, Streams<kStreams>{streams_.to, streams_.from});
      };
      if (blank_ && level == plan_.rank - 2 && small_.apply()) return write_with(small_);
      if (blank_ && level == plan_.rank - 1 && thin_.apply()) return write_with(thin_);
    }
    if (level == plan_.rank) {
      if (std::exchange(blank_, false))
        return Transfer<Sum, Real, false>::box(to, from, box_, level, streams_);
      return Transfer<Sum, Real, true>::box(to, from, box_, level, streams_);
    }
    const Axis& axis = plan_.axes[level];
    const Size start = std::clamp<Size>(axis.lead, 0, axis.count);
    for (Size index = start; index < axis.count;)
      index += add_run(level, to, from, index, axis.count);
    for (Size index = 0; index < start;) index += add_run(level, to, from, index, start);
  }

  // Takes the part of one run that was read from this tile, and returns the whole run's length.
  ANYPAD_INLINE Size add_run(int level, Byte* to, const Byte* from, Size index, Size end) {
    const Axis& axis = plan_.axes[level];
    const Span span = spans_[level];
    const Run run = run_at(axis, index, end);
    const Size reach = run.source + run.direction * (run.count - 1);
    const Size low = std::max(std::min(run.source, reach), span.begin);
    const Size high = std::min(std::max(run.source, reach) + 1, span.end);
    if (low < high) {
      box_[level] = run.direction
                        ? Steps{high - low, strides_[level], run.direction * axis.padded_stride}
                        : Steps{run.count, 0, axis.padded_stride};
      runs(level + 1, to + (low - span.begin) * strides_[level],
           from + (index + (low - run.source) * run.direction) * axis.padded_stride);
    }
    return run.count;
  }

  const Tiling& tiling_;
  const Plan& plan_;
  const Steps streams_;
  const ThinRows<Sum> thin_;
  const SmallPlanes<Sum> small_;
  bool blank_;
  Span spans_[kMaxRank + 1];
  Size strides_[kMaxRank + 1];
  Steps box_[kMaxRank + 1];
};

template <class Real, class Sum>
void sum_tiles_of(const Tiling& tiling, Size begin, Size end) {
  Adjoint<Real, Sum> adjoint(tiling);
  for (Size number = begin; number < end; ++number) adjoint.tile(number);
}

void sum_tiles(const Tiling& tiling, Real real, Size begin, Size end) {
  switch (real) {
    case Real::float16:
      return sum_tiles_of<Half, float>(tiling, begin, end);
    case Real::bfloat16:
      return sum_tiles_of<BFloat16, float>(tiling, begin, end);
    case Real::float32:
      return sum_tiles_of<float, float>(tiling, begin, end);
    case Real::float64:
      return sum_tiles_of<double, double>(tiling, begin, end);
  }
}
