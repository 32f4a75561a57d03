// A vector of kVector bytes, in the compiler's portable terms. Compiled once an instruction set.

typedef Byte Vector __attribute__((vector_size(kVector)));

typedef Byte Lane __attribute__((vector_size(kLane)));

ANYPAD_INLINE Vector load(const Byte* from) {
  Vector vector;
  std::memcpy(&vector, from, kVector);
  return vector;
}

ANYPAD_INLINE void store(Byte* to, Vector vector) { std::memcpy(to, &vector, kVector); }

template <class T>
ANYPAD_INLINE T read(const Byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class Cell>
ANYPAD_INLINE Vector splat(const Byte* from) {
  typedef Cell Cells __attribute__((vector_size(kVector)));
  return reinterpret_cast<Vector>(Cells{} + read<Cell>(from));
}

template <class Cell, std::size_t... I>
ANYPAD_INLINE Vector reversed(Vector vector, std::index_sequence<I...>) {
  typedef Cell Cells __attribute__((vector_size(kVector)));
  const Cells cells = reinterpret_cast<Cells>(vector);
#if defined(__clang__)
  return reinterpret_cast<Vector>(__builtin_shufflevector(cells, cells, (sizeof...(I) - 1 - I)...));
#else
  return reinterpret_cast<Vector>(__builtin_shuffle(cells, Cells{(sizeof...(I) - 1 - I)...}));
#endif
}

// The cells of the low or the high halves of two lanes, in turn.
template <class Cell, int kHalf, std::size_t... I>
ANYPAD_INLINE Lane interleaved(Lane first, Lane second, std::index_sequence<I...>) {
  typedef Cell Cells __attribute__((vector_size(kLane)));
  constexpr int kCount = sizeof...(I), kStart = kHalf * kCount / 2;
  const Cells a = reinterpret_cast<Cells>(first), b = reinterpret_cast<Cells>(second);
#if defined(__clang__)
  return reinterpret_cast<Lane>(
      __builtin_shufflevector(a, b, (kStart + I / 2 + I % 2 * kCount)...));
#else
  return reinterpret_cast<Lane>(
      __builtin_shuffle(a, b, Cells{(kStart + I / 2 + I % 2 * kCount)...}));
#endif
}

template <class Cell>
ANYPAD_INLINE Vector reversed(Vector vector) {
  return reversed<Cell>(vector, std::make_index_sequence<kVector / sizeof(Cell)>());
}
