#include "instruction_set.h"

#include <atomic>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace anypad {
namespace {

std::vector<const InstructionSet*> supported() {
  std::vector<const InstructionSet*> sets{&kBaseline};
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2")) sets.push_back(&kAvx2);  // which implies F16C
#elif defined(__aarch64__)
  sets.push_back(&kNeon);
#endif
  return sets;
}

bool is_zen5_or_later() {
#if defined(__x86_64__)
  unsigned signature, unused;
  __builtin_cpu_init();
  if (!__builtin_cpu_is("amd") || !__get_cpuid(1, &signature, &unused, &unused, &unused)) {
    return false;
  }
  const unsigned family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
  return family >= 0x1a;
#else
  return false;
#endif
}

std::atomic<const InstructionSet*> chosen{supported().back()};
std::atomic<bool> uses_streams{!is_zen5_or_later()};

}  // namespace

#if defined(__x86_64__)
const bool kPrefetchStreams = (__builtin_cpu_init(), __builtin_cpu_is("intel"));
#else
const bool kPrefetchStreams = false;
#endif
const bool kPrefetchOneStream = !is_zen5_or_later();

bool is_streamed(Size bytes) {
  return bytes >= kStreamedBytes && uses_streams.load(std::memory_order_relaxed);
}

const InstructionSet& instruction_set() { return *chosen.load(std::memory_order_relaxed); }

std::vector<const char*> instruction_sets() {
  std::vector<const char*> names;
  for (const InstructionSet* set : supported()) names.push_back(set->name);
  return names;
}

void use_instruction_set(int index) {
  chosen = supported().at(index);
  uses_streams = true;  // so that the tests reach them on any CPU
}

}  // namespace anypad
