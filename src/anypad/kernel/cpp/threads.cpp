#include "threads.h"

#if !defined(_WIN32)
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#endif

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace anypad {
namespace {

constexpr int kMostThreads = 64;  // memory is saturated long before
constexpr Size kPiecesEach = 8;
// Waking a thread is repaid only by a pad of this size, or by a burst of smaller ones, between
// which the thread spins.
constexpr Size kWakingBytes = 2 << 20;
constexpr std::chrono::microseconds kSpin{100};

using Clock = std::chrono::steady_clock;

void stay() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#endif
}

#if defined(__linux__)
int current_cpu() { return sched_getcpu(); }

// Linux often wakes a thread on its waker's CPU, and takes milliseconds to part them.
void leave_cpu(int cpu) {
  cpu_set_t allowed;
  if (cpu < 0 || current_cpu() != cpu || sched_getaffinity(0, sizeof allowed, &allowed)) return;
  cpu_set_t others = allowed;
  CPU_CLR(cpu, &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0)
    sched_setaffinity(0, sizeof allowed, &allowed);
}
#else
int current_cpu() { return -1; }
void leave_cpu(int) {}
#endif

#if defined(_WIN32)
template <class Work>
void without_signals(const Work& work) {
  work();
}

void in_forked_child(void (*)()) {}
#else
// A thread that starts meanwhile takes no signals, which are for the program's own threads.
template <class Work>
void without_signals(const Work& work) {
  sigset_t all, old;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &old);
  work();
  pthread_sigmask(SIG_SETMASK, &old, nullptr);
}

void in_forked_child(void (*work)()) { pthread_atfork(nullptr, nullptr, work); }
#endif

// Each thread starts on its own share, so that repeated calls find its cache warm, and then
// takes what is left of the others. So the caller never waits for a thread that has not woken.
class Pool {
 public:
  // Returns false, with nothing done, while another caller has the pool.
  bool run(int threads, Size count, RangeFunction function, const void* context) {
    if (taken_.exchange(true)) return false;
    grow(threads - 1);
    threads_ = std::min(threads, workers_ + 1);
    count_ = count;
    function_ = function;
    context_ = context;
    for (int i = 0; i < threads_; ++i) shares_[i].next.store(0, std::memory_order_relaxed);
    caller_cpu_ = current_cpu();
    open_ = true;
    ++round_;
    for (int i = 1; i < threads_; ++i) seats_[i].wake();
    work(0);
    open_ = false;
    seats_[0].wait([&] { return inside_ == 0; }, stay);
    taken_ = false;
    return true;
  }

 private:
  class alignas(128) Seat {
   public:
    // Spins for a while, calling `idle`, and then sleeps.
    template <class Ready>
    void wait(const Ready& ready, void (*idle)()) {
      const auto deadline = Clock::now() + kSpin;
      for (; Clock::now() < deadline; idle()) {
        if (ready()) return;
      }
      std::unique_lock<std::mutex> lock(mutex_);
      asleep_ = true;
      woken_.wait(lock, ready);
      asleep_ = false;
    }

    void wake() {
      if (!asleep_) return;
      std::lock_guard<std::mutex>{mutex_};  // the sleeper is now waiting, or has seen the change
      woken_.notify_one();
    }

   private:
    std::atomic<bool> asleep_{false};
    std::mutex mutex_;
    std::condition_variable woken_;
  };

  struct alignas(128) Share {
    std::atomic<Size> next{0};
  };

  void grow(int workers) {
    if (workers_ >= workers) return;
    without_signals([&] {
      try {
        for (; workers_ < workers; ++workers_) {
          std::thread(&Pool::serve, this, workers_ + 1).detach();
        }
      } catch (const std::exception&) {
        // The system allows no more threads: work with those there are.
      }
    });
  }

  void serve(int seat) {
    for (std::uint64_t seen = 0;;) {
      // An idle worker gives way to anything else on its CPU, which may be the caller.
      seats_[seat].wait([&] { return round_ != seen && seat < threads_; },
                        [] { std::this_thread::yield(); });
      seen = round_;
      leave_cpu(caller_cpu_);
      ++inside_;
      if (open_ && seat < threads_) work(seat);
      if (--inside_ == 0) seats_[0].wake();
    }
  }

  void work(int seat) {
    const Size threads = threads_, pieces = threads * kPiecesEach;
    const Size each = count_ / pieces, longer = count_ % pieces;
    const auto start = [&](Size piece) { return piece * each + std::min(piece, longer); };
    for (Size turn = 0; turn < threads; ++turn) {
      const Size share = (seat + turn) % threads;
      for (Size next; (next = shares_[share].next++) < kPiecesEach;) {
        const Size piece = share * kPiecesEach + next;
        if (start(piece) < count_) function_(context_, start(piece), start(piece + 1));
      }
    }
  }

  std::atomic<bool> taken_{false}, open_{false};
  std::atomic<std::uint64_t> round_{0};
  std::atomic<int> inside_{0}, threads_{0}, caller_cpu_{-1};
  int workers_ = 0;
  Size count_ = 0;
  RangeFunction function_ = nullptr;
  const void* context_ = nullptr;
  Seat seats_[kMostThreads];
  Share shares_[kMostThreads];
};

// OpenMP hangs in a forked child, if the parent has used it.
bool forked = false;

// Never destroyed: its threads outlive main. A forked child has none of them, and may have
// inherited a held lock, so it starts from a new pool in the same place.
Pool* const pool = [] {
  in_forked_child([] {
    new (pool) Pool;
    forked = true;
  });
  return new Pool;
}();

std::atomic<int> chosen_threads{0};
std::atomic<Clock::time_point> last_finish{};

int usable_cpus() {
#if defined(__linux__)
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) == 0) return CPU_COUNT(&cpus);
#endif
  return std::max<int>(std::thread::hardware_concurrency(), 1);
}

int host_threads(const HostThreads& host) {
  std::uint32_t count = 1;
  host.count(&count);
  const int chosen = chosen_threads;
  return chosen ? std::min<int>(chosen, count) : count;
}

// One equal share a thread, in order, as the host's operators take theirs.
void run_on_host(const HostThreads& host, Size threads, Size count, RangeFunction function,
                 const void* context) {
  auto work = [&](Size first, Size last) {
    const auto start = [&](Size i) { return i * (count / threads) + std::min(i, count % threads); };
    function(context, start(first), start(last));
  };
  const auto call = [](Size first, Size last, void* shares) {
    (*static_cast<decltype(work)*>(shares))(first, last);
  };
  if (threads < 2 || host.parallel_for(0, threads, 1, call, &work) != 0)
    function(context, 0, count);
}

}  // namespace

void set_num_threads(int count) { chosen_threads = count; }

int get_num_threads() {
  const int chosen = chosen_threads;
  return chosen ? chosen : usable_cpus();
}

void share_out(const HostThreads* host, Size count, Size bytes, RangeFunction function,
               const void* context) {
  const Size most = std::min<Size>(host ? host_threads(*host) : get_num_threads(), count);
  if (host && !forked) {
    const Size threads = std::min(most, bytes / (kHostThreadedBytes / 2));
    return run_on_host(*host, threads, count, function, context);
  }
  // The work falls as 1 / threads and the waking rises as threads: the best is a square root.
  const Size worthwhile = 2 * std::sqrt(bytes / kThreadedBytes);
  const int threads = std::min<Size>({most, kMostThreads, worthwhile});
  const bool shared =
      threads > 1 && (bytes >= kWakingBytes || Clock::now() - last_finish.load() < kSpin);
  if (!shared || !pool->run(threads, count, function, context)) function(context, 0, count);
  last_finish = Clock::now();
}

}  // namespace anypad
