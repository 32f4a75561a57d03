// Copies of bytes: forward, backward, repeated and strided. Compiled once an instruction set.

// Equally spaced places in the result and in its source.
struct Steps {
  Size count, to, from;
};

// The same work at N distant places, done in step. The CPU fetches ahead of each on its own, so
// past the cache several streams move bytes much faster than one.
template <int N>
struct Streams {
  Size to, from;
};

template <int N>
ANYPAD_INLINE void copy_fixed(Byte* to, const Byte* from) {
  if constexpr (N == kVector) {
    store(to, load(from));
  } else {
    std::memcpy(to, from, N);
  }
}

// Where to go on after a first vector: aligned, if the cells allow it and the run is long enough
// to repay a loop count that changes from row to row.
ANYPAD_INLINE Size second_vector(const Byte* to, Size bytes, Size cell) {
  const Size past = reinterpret_cast<std::uintptr_t>(to) & (kVector - cell);
  return bytes > 1024 ? kVector - past : kVector;
}

// Copies `Count` vectors in each stream.
template <int Count, int N>
ANYPAD_INLINE void copy_step(Byte* to, const Byte* from, Streams<N> streams) {
  if (Count > 1 && (N == 1 ? kPrefetchOneStream : kPrefetchStreams)) {
    // A prefetch cannot fault, so it may look past a buffer's end.
    constexpr Size kAhead = N == 1 ? 2048 : 1024;
    for (int i = 0; i < N; ++i) {
      __builtin_prefetch(from + i * streams.from + kAhead);
      __builtin_prefetch(to + i * streams.to + kAhead, 1);
    }
  }
  for (int i = 0; i < N; ++i, to += streams.to, from += streams.from) {
    Vector vectors[Count];
    for (int j = 0; j < Count; ++j) vectors[j] = load(from + j * kVector);
    for (int j = 0; j < Count; ++j) store(to + j * kVector, vectors[j]);
  }
}

template <int N>
ANYPAD_INLINE void copy_all_but_last_vector(Byte* to, const Byte* from, Size bytes,
                                            Streams<N> streams) {
  const Size last = bytes - kVector;
  copy_step<1>(to, from, streams);
  Size at = second_vector(to, bytes, 1);
  for (; at + kVector < last; at += 2 * kVector) copy_step<2>(to + at, from + at, streams);
  if (at < last) copy_step<1>(to + at, from + at, streams);
}

// For `bytes` of kVector or more. On Zen 3 this keeps up with memcpy, and it inlines.
template <int N>
ANYPAD_INLINE void copy_vectors(Byte* to, const Byte* from, Size bytes, Streams<N> streams) {
  copy_all_but_last_vector(to, from, bytes, streams);
  copy_step<1>(to + bytes - kVector, from + bytes - kVector, streams);
}

// Calls `loop(copy)` with the best `copy(to, from)` for this size, so that the loop has no test.
template <int N = 1, class Loop>
ANYPAD_INLINE void with_copy(Size bytes, const Loop& loop) {
  if (bytes == N) {
    loop([](Byte* to, const Byte* from) { copy_fixed<N>(to, from); });
  } else if (bytes < 2 * N) {
    loop([last = bytes - N](Byte* to, const Byte* from) {
      copy_fixed<N>(to, from);
      copy_fixed<N>(to + last, from + last);
    });
  } else if constexpr (N < kVector) {
    with_copy<2 * N>(bytes, loop);
  } else {
    loop([bytes](Byte* to, const Byte* from) { copy_vectors(to, from, bytes, Streams<1>{}); });
  }
}

inline void copy_rows(Byte* to, const Byte* from, Steps rows, Size bytes) {
  with_copy(bytes, [=](auto copy) {
    for (Size row = 0; row < rows.count; ++row) copy(to + row * rows.to, from + row * rows.from);
  });
}

// Extends the first `period` bytes at `to` over `bytes`.
inline void extend(Byte* to, Size period, Size bytes) {
  constexpr Size kCached = 4096;  // doubling past this would read from beyond the first cache
  for (Size done = period; done < bytes;) {
    const Size more = std::min(period, bytes - done);
    copy_rows(to + done, to, {1, 0, 0}, more);
    done += more;
    if (period < kCached) period = done;
  }
}

// For `bytes` of kVector or more, and a vector that repeats every `cell` bytes.
ANYPAD_INLINE void repeat(Byte* to, Vector vector, Size bytes, Size cell) {
  store(to, vector);
#pragma GCC unroll 2
  for (Size at = second_vector(to, bytes, cell); at < bytes - kVector; at += kVector)
    store(to + at, vector);
  store(to + bytes - kVector, vector);
}

template <class Cell>
void splat_rows(Byte* to, const Byte* from, Steps rows, Size bytes) {
  for (Size row = 0; row < rows.count; ++row) {
    repeat(to + row * rows.to, splat<Cell>(from + row * rows.from), bytes, sizeof(Cell));
  }
}

// For `bytes` of kVector or more. `from` is the last cell of each row.
template <class Cell>
void reverse_rows(Byte* to, const Byte* from, Steps rows, Size bytes) {
  for (Size row = 0; row < rows.count; ++row) {
    Byte* const start = to + row * rows.to;
    const Byte* const top = from + row * rows.from + sizeof(Cell) - kVector;
    const Size last = bytes - kVector;
    for (Size at = 0; at < last; at += kVector) store(start + at, reversed<Cell>(load(top - at)));
    store(start + last, reversed<Cell>(load(top - last)));
  }
}

// A square of cells, one lane on a side: each round of interleaving moves one bit of the index.
template <class Cell>
ANYPAD_INLINE void transpose_square(Byte* to, const Byte* from, Size to_stride, Size from_stride) {
  constexpr int kSide = kLane / sizeof(Cell);
  constexpr auto kEach = std::make_index_sequence<kSide>();
  Lane lanes[kSide], next[kSide];
  for (int i = 0; i < kSide; ++i) lanes[i] = read<Lane>(from + i * from_stride);
#pragma GCC unroll 4
  for (int round = 1; round < kSide; round *= 2) {
    for (int i = 0; i < kSide / 2; ++i) {
      next[2 * i] = interleaved<Cell, 0>(lanes[i], lanes[i + kSide / 2], kEach);
      next[2 * i + 1] = interleaved<Cell, 1>(lanes[i], lanes[i + kSide / 2], kEach);
    }
    for (int i = 0; i < kSide; ++i) lanes[i] = next[i];
  }
  for (int i = 0; i < kSide; ++i) std::memcpy(to + i * to_stride, &lanes[i], kLane);
}

// For a lane or more each way. The last square of each overlaps the one before.
template <class Cell>
[[gnu::noinline]] void transpose_rows(Byte* to, const Byte* from, Steps rows, Steps cells) {
  constexpr Size kCell = sizeof(Cell), kSide = kLane / kCell, kStretch = 128;
  for (Size start = 0; start < cells.count; start += kStretch) {
    const Size stop = std::min(start + kStretch, cells.count);
    for (Size next_row = 0; next_row < rows.count; next_row += kSide) {
      const Size row = std::min(next_row, rows.count - kSide);
      for (Size next = start; next < stop; next += kSide) {
        const Size i = std::min(next, cells.count - kSide);
        transpose_square<Cell>(to + row * rows.to + i * kCell, from + row * kCell + i * cells.from,
                               rows.to, cells.from);
      }
    }
  }
}

// Calls `use(Cell{})` with the integer of `cell` bytes, and returns whether there is one.
template <class Use>
ANYPAD_INLINE bool with_integer(Size cell, const Use& use) {
  switch (cell) {
    case 1:
      return use(std::uint8_t{}), true;
    case 2:
      return use(std::uint16_t{}), true;
    case 4:
      return use(std::uint32_t{}), true;
    case 8:
      return use(std::uint64_t{}), true;
    default:
      return false;
  }
}

inline void copy_strided(Byte* to, const Byte* from, Steps rows, Steps cells, Size cell) {
  if (cells.count < 8 && rows.count > cells.count) std::swap(rows, cells);
  with_copy(cell, [=](auto copy) {
    for (Size row = 0; row < rows.count; ++row) {
      Byte* const start = to + row * rows.to;
      const Byte* const source = from + row * rows.from;
#pragma GCC unroll 4
      for (Size i = 0; i < cells.count; ++i) copy(start + i * cells.to, source + i * cells.from);
    }
  });
}

// Copies a grid of cells, each of `cell` bytes.
ANYPAD_INLINE void move(Byte* to, const Byte* from, Steps rows, Steps cells, Size cell,
                        Streams<1> = {}) {
  const Size bytes = cells.count * cell;
  if (cells.count == 1 || (cells.to == cell && cells.from == cell)) {
    return copy_rows(to, from, rows, bytes);
  }
  if (cells.to == cell && bytes >= kVector) {
    const auto reverse = [&](auto unit) { reverse_rows<decltype(unit)>(to, from, rows, bytes); };
    const auto splat = [&](auto unit) { splat_rows<decltype(unit)>(to, from, rows, bytes); };
    if (cells.from == -cell && with_integer(cell, reverse)) return;
    if (cells.from == 0 && with_integer(cell, splat)) return;
    if (cells.from == 0 && cells.count > 32) {
      copy_rows(to, from, rows, cell);
      for (Size row = 0; row < rows.count; ++row) extend(to + row * rows.to, cell, bytes);
      return;
    }
  }
  if (cells.to == cell && rows.from == cell && std::min(rows.count, cells.count) * cell >= kLane) {
    const auto turn = [&](auto unit) { transpose_rows<decltype(unit)>(to, from, rows, cells); };
    if (with_integer(cell, turn)) return;
  }
  copy_strided(to, from, rows, cells, cell);
}

[[gnu::noinline]] void move(Byte* to, const Byte* from, Steps rows, Steps cells, Size cell,
                            Streams<kStreams> streams) {
  const Size bytes = cells.count * cell;
  if (bytes >= kVector && (cells.count == 1 || (cells.to == cell && cells.from == cell))) {
    for (Size row = 0; row < rows.count; ++row) {
      copy_vectors(to + row * rows.to, from + row * rows.from, bytes, streams);
    }
    return;
  }
  for (int i = 0; i < kStreams; ++i) {
    move(to + i * streams.to, from + i * streams.from, rows, cells, cell, Streams<1>{});
  }
}
