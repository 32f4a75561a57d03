#include "table.h"

#if defined(__MINGW32__)
#include <pthread.h>
#endif

#include <cstddef>
#include <cstring>
#include <limits>
#include <memory>
#include <new>

namespace anypad {
namespace {

constexpr int kMostAxes = 4;
constexpr Size kLargestBlock = 4096;  // bytes made by shuffles
constexpr Size kSmallestGroup = 256;
constexpr Size kShortestBody = 104;
constexpr Size kMostShufflesAVector = 6;  // on average; past it, runs are as quick
// A table is made once this many of its blocks have been asked for, in one call or in many.
constexpr Size kBlocksToRepay = 12;
constexpr int kCacheBits = 4;
constexpr Size kFilled = std::numeric_limits<Size>::max();

// All that a table depends on.
struct Block {
  Size vector_bytes, cell, bytes, group, group_stride, has_body, rank;
  const Axis* axes;
};

// The run of a row that is a plain copy, as bytes of the result.
Span body_of(const Axis& row, Size cell) {
  if (row.step > 1 || row.data_stride != cell) return {0, 0};
  const auto bytes = [&](Size index) { return std::clamp<Size>(index, 0, row.count) * cell; };
  return {bytes(row.lead), bytes(row.lead + row.length)};
}

// Returns the level at which the block starts, or -1 if the plan has none.
int choose_block(const Plan& plan, Block& block) {
  const int last = plan.rank - 1;
  if (last == 0 || plan.dense_from > last || (plan.fill && !divides(plan.item, kLane))) return -1;
  int level = last;
  block.cell = plan.cell;
  block.bytes = plan.axes[last].count * plan.cell;
  // An unpadded outer axis stays outside, so that one table serves any number of blocks.
  Size bytes = block.bytes;
  for (int i = last - 1; i >= plan.dense_from && i > last - kMostAxes; --i) {
    if ((bytes *= plan.axes[i].count) > kLargestBlock) break;
    if (!plan.axes[i].idle()) level = i, block.bytes = bytes;
  }
  block.axes = plan.axes + level;
  block.rank = plan.rank - level;
  const Span body = level == last ? body_of(plan.axes[last], plan.cell) : Span{0, 0};
  block.has_body = body.end - body.begin >= kShortestBody;
  block.group = 1;
  block.group_stride = 0;
  if (block.has_body) return block.bytes - (body.end - body.begin) <= kLargestBlock ? level : -1;
  if (block.bytes < kSmallestGroup && level > plan.dense_from) {
    const Axis& outer = plan.axes[level - 1];
    block.group = std::min(outer.length, (kSmallestGroup - 1) / block.bytes + 1);
    block.group_stride = outer.data_stride;
    block.bytes *= block.group;
  }
  return block.bytes >= block.vector_bytes && block.bytes <= kLargestBlock ? level : -1;
}

class Builder {
 public:
  Builder(const Block& block, Table& table) : block_(block), table_(table), high_(block.cell) {
    for (int i = 0; i < block.rank; ++i) reach(block.axes[i].length, block.axes[i].data_stride);
    reach(block.group, block.group_stride);
  }

  // Leaves no shuffles if they would not serve.
  void build() {
    table_.group = block_.group;
    table_.group_stride = block_.group_stride;
    table_.body_bytes = 0;
    if (high_ - low_ < kLane) return;
    if (block_.has_body) return build_row();
    for (Size i = 0; i < block_.group; ++i)
      trace(0, i * block_.group_stride, 0, block_.axes->count);
    cover(0, block_.bytes);
    const Size shuffles = table_.shuffles.size();
    if (shuffles * block_.vector_bytes > kMostShufflesAVector * block_.bytes) table_.shuffles = {};
  }

 private:
  void reach(Size length, Size stride) { (stride < 0 ? low_ : high_) += (length - 1) * stride; }

  void build_row() {
    const Axis& row = *block_.axes;
    const Size cell = block_.cell, vector = block_.vector_bytes;
    const Span body = body_of(row, cell);
    const Size head = (body.begin + vector - 1) / vector * vector;
    const Size tail = block_.bytes - (block_.bytes - body.end + vector - 1) / vector * vector;
    table_.body_to = body.begin;
    table_.body_from = body.begin - row.lead * cell;
    table_.body_bytes = body.end - body.begin;
    // The body is copied over these vectors, so what they hold there does not matter.
    trace(0, 0, 0, body.begin / cell);
    sources_.resize(head, kFilled);
    cover(0, head);
    table_.heads = table_.shuffles.size();
    sources_.assign(body.end - tail, kFilled);
    trace(0, 0, body.end / cell, row.count);
    cover(tail, block_.bytes);
    table_.thin = body.begin <= kLane && block_.bytes - body.end <= kLane && table_.heads <= 1 &&
                  Size(table_.shuffles.size()) - table_.heads <= 1 && !table_.shuffles.empty();
  }

  // Appends the source of each byte of elements [begin, end) of one axis.
  void trace(int level, Size from, Size begin, Size end) {
    const Axis& axis = block_.axes[level];
    while (begin < end) {
      const Run run = run_at(axis, begin, end);
      begin += run.count;
      if (run.source == kFill) {
        sources_.insert(sources_.end(), run.count * axis.padded_stride, kFilled);
        continue;
      }
      for (Size i = 0; i < run.count; ++i) {
        const Size source = from + (run.source + i * run.direction) * axis.data_stride;
        if (level + 1 < block_.rank) {
          trace(level + 1, source, 0, block_.axes[level + 1].count);
        } else {
          for (Size byte = 0; byte < block_.cell; ++byte) sources_.push_back(source + byte);
        }
      }
    }
  }

  // Adds the vectors of bytes [begin, end). `sources_` holds just those.
  void cover(Size begin, Size end) {
    for (Size to = begin; to < end; to += block_.vector_bytes) {
      Shuffle shuffle{};
      shuffle.to = std::min(to, end - block_.vector_bytes);
      Size wanted[kMostLanes * kLane];
      std::copy_n(&sources_[shuffle.to - begin], block_.vector_bytes, wanted);
      while (!shuffle.last) {
        shuffle.last = true;
        for (int at = 0; at < block_.vector_bytes; at += kLane) {
          shuffle.last &= pick(wanted + at, shuffle.windows[at / kLane], shuffle.picks + at);
        }
        table_.shuffles.push_back(shuffle);
      }
    }
  }

  // Takes what the lowest window holds out of `wanted`, and returns whether that was all.
  bool pick(Size* wanted, Size& window, Byte* picks) const {
    window = std::min(*std::min_element(wanted, wanted + kLane), high_ - kLane);
    bool done = true;
    for (int i = 0; i < kLane; ++i) {
      const bool inside = wanted[i] < window + kLane;
      picks[i] = inside ? wanted[i] - window : kSkip;
      if (inside) wanted[i] = kFilled;
      done &= wanted[i] == kFilled;
    }
    return done;
  }

  const Block& block_;
  Table& table_;
  Size low_ = 0, high_;  // the bounds of the block's data
  std::vector<Size> sources_;
};

// A block that this thread has met, and its table once it has padded enough to repay one.
struct Entry {
  Block block;
  Axis axes[kMostAxes];
  Size bytes_padded;
  bool built;
  Table table;

  bool holds(const Block& other) const {
    return std::memcmp(&block, &other, offsetof(Block, axes)) == 0 &&
           std::memcmp(axes, other.axes, other.rank * sizeof(Axis)) == 0;
  }

  void reset(const Block& other) {
    block = other;
    std::copy_n(other.axes, other.rank, axes);
    bytes_padded = 0;
    built = false;
  }
};

// This thread's entries. MinGW frees a thread's variables before it runs their destructors.
Entry* cache() {
#if defined(__MINGW32__)
  static const pthread_key_t key = [] {
    pthread_key_t made;
    if (pthread_key_create(&made, [](void* entries) { delete[] static_cast<Entry*>(entries); })) {
      throw std::bad_alloc();
    }
    return made;
  }();
  if (void* const entries = pthread_getspecific(key)) return static_cast<Entry*>(entries);
  std::unique_ptr<Entry[]> entries(new Entry[1 << kCacheBits]());
  if (pthread_setspecific(key, entries.get())) throw std::bad_alloc();
  return entries.release();
#else
  thread_local std::unique_ptr<Entry[]> entries(new Entry[1 << kCacheBits]());
  return entries.get();
#endif
}

Entry& entry_for(const Block& block) {
  const Axis& row = block.axes[block.rank - 1];
  const std::uint64_t mix = std::uint64_t(block.bytes) + (std::uint64_t(row.length) << 12) +
                            (std::uint64_t(row.lead) << 24) + (std::uint64_t(row.mode) << 36);
  Entry& entry = cache()[mix * 0x9e3779b97f4a7c15 >> (64 - kCacheBits)];
  if (!entry.holds(block)) entry.reset(block);
  return entry;
}

}  // namespace

const Table* table_for(const Plan& plan, int vector_bytes) try {
  Block block;
  block.vector_bytes = vector_bytes;
  const int level = choose_block(plan, block);
  if (level < 0) return nullptr;
  Entry& entry = entry_for(block);
  if (!entry.built) {
    entry.bytes_padded += plan.cells() * plan.cell;
    if (entry.bytes_padded / kBlocksToRepay < block.bytes) return nullptr;
    entry.table = {};
    Builder(block, entry.table).build();
    entry.built = true;
  }
  entry.table.level = level;
  return entry.table.shuffles.empty() ? nullptr : &entry.table;
} catch (const std::bad_alloc&) {
  return nullptr;  // runs need no memory
}

}  // namespace anypad
