// Work shared among threads: the host library's, or those of a pool that survives fork.
#pragma once

#include "kernel.h"

namespace anypad {

// Below this many bytes of result, handing work to another thread costs more than it saves.
constexpr Size kThreadedBytes = 384 << 10;
// The host's threads are awake between its operators, and have the data in their caches.
constexpr Size kHostThreadedBytes = 128 << 10;

using RangeFunction = void (*)(const void* context, Size begin, Size end);

void share_out(const HostThreads* host, Size count, Size bytes, RangeFunction function,
               const void* context);

// Calls `work(begin, end)` on ranges that cover [0, count), which stands for `bytes` of result.
// `work` must not throw.
template <class Work>
void parallel_for(const HostThreads* host, Size count, Size bytes, const Work& work) {
  if (bytes < (host ? kHostThreadedBytes : kThreadedBytes)) return work(0, count);
  const auto call = [](const void* context, Size begin, Size end) {
    (*static_cast<const Work*>(context))(begin, end);
  };
  share_out(host, count, bytes, call, &work);
}

}  // namespace anypad
