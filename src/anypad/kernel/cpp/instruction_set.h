// What each instruction set provides, and everything that its templates need.
//
// An instruction set's file includes this first and only then turns on its instructions, so no
// inline function that other files share is ever compiled with them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "halves.h"
#include "plan.h"
#include "table.h"
#include "tiling.h"

#define ANYPAD_INLINE [[gnu::always_inline]] inline

namespace anypad {

struct InstructionSet {
  const char* name;
  int shuffle_bytes;  // the size of a vector, or 0 for no tables
  void (*write_cells)(const Plan& plan, const Table* table, Size begin, Size end);
  void (*sum_tiles)(const Tiling& tiling, Real real, Size begin, Size end);
};

extern const InstructionSet kBaseline, kAvx2, kNeon;

const InstructionSet& instruction_set();

// Prefetching each of several streams is faster on Intel's cores, and slower on AMD's.
extern const bool kPrefetchStreams;
// From Zen 5 on, AMD's cores are fastest on one stream that they fetch ahead of by themselves.
extern const bool kPrefetchOneStream;

// Whether to cut a result of this size into streams.
bool is_streamed(Size bytes);

}  // namespace anypad
