// This file is never instrumented. It tells ThreadSanitizer, if that is present, that each fibre is a thread,
// and that nothing but a barrier orders them.
#include "threadgroups.h"

#include <ucontext.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <memory>
#include <vector>

extern "C" {
[[gnu::weak]] void* __tsan_get_current_fiber();
[[gnu::weak]] void* __tsan_create_fiber(unsigned flags);
[[gnu::weak]] void __tsan_switch_to_fiber(void* fiber, unsigned flags);
[[gnu::weak]] void __tsan_acquire(void* address);
[[gnu::weak]] void __tsan_release(void* address);
}

namespace standin {
namespace {

constexpr size_t kStackBytes = 65536;

#ifdef __x86_64__
// swapcontext makes a system call, and a product switches several times for each of its outputs.
using Context = void**;
extern "C" void standin_switch_stack(Context* from, Context* to);
asm(R"(
.pushsection .text
standin_switch_stack:
  push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov (%rsi), %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx
  pop %rax
  jmp *%rax
.popsection
)");

void prepare(Context& context, char* stack, size_t size, void (*start)()) {
  context = reinterpret_cast<void**>(stack + size) - 8;
  std::fill_n(context, 8, nullptr);
  context[6] = reinterpret_cast<void*>(start);
}
#else
using Context = ucontext_t;
void standin_switch_stack(Context* from, Context* to) { swapcontext(from, to); }

void prepare(Context& context, char* stack, size_t size, void (*start)()) {
  getcontext(&context);
  context.uc_stack = {stack, 0, size};
  makecontext(&context, start, 0);
}
#endif

// What a fibre waits for. The first three are the operations of `meet_simd_group`.
enum Wait : unsigned { kShuffle, kSum, kMaximum, kBarrier, kEnded };

struct Fibre {
  Context context;
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
  void* sanitized = __tsan_create_fiber ? __tsan_create_fiber(0) : nullptr;
  unsigned wait = kEnded;
  unsigned bits = 0;
  unsigned lane_mask = 0;
};

struct Scheduler {
  std::vector<Fibre> fibres;
  Context context;
  void* sanitized = __tsan_get_current_fiber ? __tsan_get_current_fiber() : nullptr;
  const Grid* grid = nullptr;
  void* shared = nullptr;
  unsigned group = 0;
  unsigned member = 0;
  unsigned barriers = 0;
  // Addresses that stand for events. Barriers alternate, since a thread may reach one before another has
  // left the last.
  uint64_t started = 0, ended = 0, passed[2] = {};
};

thread_local Scheduler* running = nullptr;

void acquire(uint64_t& event) {
  if (__tsan_acquire) __tsan_acquire(&event);
}
void release(uint64_t& event) {
  if (__tsan_release) __tsan_release(&event);
}

void switch_to(Context& from, Context& to, void* sanitized) {
  constexpr unsigned kWithoutOrdering = 1;
  if (sanitized) __tsan_switch_to_fiber(sanitized, kWithoutOrdering);
  standin_switch_stack(&from, &to);
}

void suspend(Scheduler& s, unsigned wait) {
  Fibre& fibre = s.fibres[s.member];
  fibre.wait = wait;
  switch_to(fibre.context, s.context, s.sanitized);
}

void start_thread() {
  Scheduler& s = *running;
  acquire(s.started);
  s.grid->run_thread(s.grid->buffers, s.shared, s.group, s.member, s.grid->members);
  release(s.ended);
  suspend(s, kEnded);
}

void exchange(Fibre* lanes) {
  unsigned given[kLanes];
  float sum = 0;
  float maximum = NAN;
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    given[lane] = lanes[lane].bits;
    if (lanes->wait == kSum) sum += std::bit_cast<float>(given[lane]);
    if (lanes->wait == kMaximum) maximum = std::fmax(maximum, std::bit_cast<float>(given[lane]));
  }
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    lanes[lane].bits = lanes->wait == kShuffle ? given[(lane ^ lanes[lane].lane_mask) % kLanes]
                                               : std::bit_cast<unsigned>(lanes->wait == kSum ? sum : maximum);
  }
}

// Up to its next barrier or its end. False if its threads part ways.
bool run_simd_group(Scheduler& s, unsigned first) {
  Fibre* lanes = &s.fibres[first];
  while (true) {
    for (s.member = first + kLanes; s.member-- > first;)
      switch_to(s.context, s.fibres[s.member].context, s.fibres[s.member].sanitized);
    if (std::any_of(lanes, lanes + kLanes, [&](const Fibre& lane) { return lane.wait != lanes->wait; }))
      return false;
    if (lanes->wait >= kBarrier) return true;
    exchange(lanes);
  }
}

const char* run_threadgroup(Scheduler& s) {
  const unsigned members = s.grid->members;
  for (unsigned member = 0; member < members; ++member) {
    // Stacks end at different offsets, so that they do not all compete for the same lines of the cache.
    prepare(s.fibres[member].context, s.fibres[member].stack.get(), kStackBytes - member % 32 * 320,
            start_thread);
  }
  release(s.started);
  do {
    for (unsigned end = members; end > 0; end -= kLanes) {
      if (!run_simd_group(s, end - kLanes))
        return "only some threads of a SIMD group reached a SIMD function or a barrier";
      if (s.fibres[end - 1].wait != s.fibres[members - 1].wait)
        return "only some threads of a threadgroup reached a barrier";
    }
    ++s.barriers;
  } while (s.fibres[0].wait == kBarrier);
  return nullptr;
}

}  // namespace

const char* run_grid(const Grid& grid) {
  thread_local Scheduler s;
  running = &s;
  s.grid = &grid;
  if (s.fibres.size() < grid.members) s.fibres.resize(grid.members);
  // To the sanitizer, threadgroups run at once, so each needs memory of its own.
  std::vector<std::vector<char>> memories;
  const char* fault = nullptr;
  for (s.group = grid.groups; !fault && s.group-- > (grid.skips_first ? 1 : 0);) {
    if (!s.sanitized) memories.clear();
    s.shared = memories.emplace_back(grid.shared_bytes, char(-1)).data();
    if (grid.before_group) grid.before_group();
    fault = run_threadgroup(s);
  }
  acquire(s.ended);
  return fault;
}

void wait_at_barrier() {
  Scheduler& s = *running;
  uint64_t& passed = s.passed[s.barriers % 2];
  release(passed);
  suspend(s, kBarrier);
  acquire(passed);
}

unsigned meet_simd_group(unsigned operation, unsigned bits, unsigned lane_mask) {
  Scheduler& s = *running;
  Fibre& fibre = s.fibres[s.member];
  fibre.bits = bits;
  fibre.lane_mask = lane_mask;
  suspend(s, operation);
  return fibre.bits;
}

}  // namespace standin
