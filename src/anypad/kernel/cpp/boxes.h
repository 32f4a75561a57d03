// Copies, converts and adds boxes of reals. Compiled once an instruction set.

template <class To, class From>
ANYPAD_INLINE To converted(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<To, float>) {
    return value.widened();
  } else {
    return To::nearest(value);
  }
}

template <class T>
constexpr bool kHasEights = std::is_same_v<T, Half> && !std::is_same_v<T, Float16>;

// Assigns or adds a box of `From` to a box of `To`.
template <class To, class From, bool kAdd>
class Transfer {
 public:
  [[gnu::noinline]] static void box(Byte* to, const Byte* from, const Steps* all, int rank,
                                    Steps streams) {
    Steps axes[kMaxRank + 3];
    axes[0] = axes[1] = {1, 0, 0};
    int count = 2, longest = 1;
    for (int i = 0; i < rank; ++i) {
      if (all[i].count == 1) continue;
      const Steps outer = axes[count - 1];
      if (count > 2 && outer.to == all[i].to * all[i].count &&
          outer.from == all[i].from * all[i].count) {
        axes[count - 1] = {outer.count * all[i].count, all[i].to, all[i].from};
        if (outer.to && axes[count - 1].count >= axes[longest].count) longest = count - 1;
        continue;
      }
      if (all[i].to && all[i].count >= axes[longest].count) longest = count;
      axes[count++] = all[i];
    }
    if (axes[count - 1].count * sizeof(To) < 16 && longest > 1) {
      std::swap(axes[count - 1], axes[longest]);
    }
    const int first = std::min(count - 2, 2);
    loops(to, from, axes + first, count - first, streams);
  }

 private:
  static constexpr Size kTo = sizeof(To), kFrom = sizeof(From);
  static constexpr bool kCopies = !kAdd && std::is_same_v<To, From>;

  static void loops(Byte* to, const Byte* from, const Steps* axes, int rank, Steps streams) {
    const Steps rows = axes[0], cells = axes[1];
    if (rank > 2) {
      for (Size i = 0; i < rows.count; ++i) {
        loops(to + i * rows.to, from + i * rows.from, axes + 1, rank - 1, streams);
      }
    } else if (kCopies && streams.count == kStreams) {
      move(to, from, rows, cells, kTo, Streams<kStreams>{streams.to, streams.from});
    } else {
      for (Size i = 0; i < streams.count; ++i)
        plane(to + i * streams.to, from + i * streams.from, rows, cells);
    }
  }

  ANYPAD_INLINE static void plane(Byte* to, const Byte* from, Steps rows, Steps cells) {
    if constexpr (kCopies) {
      move(to, from, rows, cells, kTo);
    } else if (cells.to == kTo && cells.from == kFrom) {
      contiguous(to, from, rows, cells.count);
    } else if (cells.to == kTo && cells.from == -kFrom) {
      grid(to, from, rows, {cells.count, kTo, -kFrom});
    } else if (kAdd && cells.to == 0) {
      reduce(to, from, rows, cells);
    } else {
      grid(to, from, rows, cells);
    }
  }

  ANYPAD_INLINE static void contiguous(Byte* to, const Byte* from, Steps rows, Size count) {
    if constexpr (!kAdd && (kHasEights<To> || kHasEights<From>)) {
      if (count >= 8) return by_eights(to, from, rows, count);
    }
    grid(to, from, rows, {count, kTo, kFrom});
  }

  static void by_eights(Byte* to, const Byte* from, Steps rows, Size count) {
    for (Size row = 0; row < rows.count; ++row, to += rows.to, from += rows.from) {
      for (Size next = 0; next < count; next += 8) {
        const Size i = std::min(next, count - 8);
        if constexpr (kHasEights<To>) {
          To::narrow_eight(to + i * kTo, from + i * kFrom);
        } else {
          From::widen_eight(to + i * kTo, from + i * kFrom);
        }
      }
    }
  }

  // Where the steps are constants, the compiler vectorises this.
  ANYPAD_INLINE static void grid(Byte* __restrict to, const Byte* __restrict from, Steps rows,
                                 Steps cells) {
    for (Size row = 0; row < rows.count; ++row) {
      for (Size i = 0; i < cells.count; ++i) {
        Byte* const place = to + row * rows.to + i * cells.to;
        To value = converted<To>(read<From>(from + row * rows.from + i * cells.from));
        if constexpr (kAdd) value += read<To>(place);
        std::memcpy(place, &value, kTo);
      }
    }
  }

  static void reduce(Byte* to, const Byte* from, Steps rows, Steps cells) {
    for (Size row = 0; row < rows.count; ++row) {
      To total = read<To>(to + row * rows.to);
      for (Size i = 0; i < cells.count; ++i) {
        const To value = converted<To>(read<From>(from + row * rows.from + i * cells.from));
        if constexpr (kAdd) total += value;
      }
      std::memcpy(to + row * rows.to, &total, kTo);
    }
  }
};
