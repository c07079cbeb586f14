#include "rules.h"

#import <Foundation/NSDebug.h>
#include <unistd.h>

#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string_view>
#include <utility>

extern "C" bool standin_inside_pool();

namespace standin {
namespace {

// Every declaration marked SDK_SINCE that the stand-in can be asked for directly. A test compares the two.
constexpr std::pair<std::string_view, int> kIntroduced[] = {
    {"initWithMTLTensor:", 260000},
    {"newCommandAllocator", 260000},
    {"newCommandBuffer", 260000},
    {"newMTL4CommandQueue", 260000},
    {"newTensorWithDescriptor:error:", 260000},
    {"newTensorWithDescriptor:offset:error:", 260000},
    {"reshapeWithMTL4CommandEncoder:sourceArray:dimensionCount:dimensionSizes:destinationArray:", 270000},
    {"reshapeWithMTL4CommandEncoder:sourceArray:shape:destinationArray:", 270000},
    {"reshapeWithSourceArray:shape:", 270000},
};

int parse_version(const char* text) {
  char* rest = nullptr;
  const long major = std::strtol(text, &rest, 10);
  const long minor = *rest == '.' ? std::strtol(rest + 1, nullptr, 10) : 0;
  return static_cast<int>(major * 10000 + minor * 100);
}

const char* environment(const char* name, const char* fallback) {
  const char* value = std::getenv(name);
  return value ? value : fallback;
}

struct State {
  std::mutex mutex;
  std::condition_variable changed;
  std::map<std::string, int64_t, std::less<>> numbers{
      {"macos", parse_version(environment("STANDIN_MACOS", "27"))},
      {"gpu", std::strtol(environment("STANDIN_GPU", "0"), nullptr, 10)},
      {"max_buffer_length", int64_t{8} << 30},
  };
  std::map<std::string, int64_t, std::less<>> calls;
  std::string readings = environment("STANDIN_READINGS", "");
  std::string raising;  // the selector that throws an NSException
  std::string violations;
};

// Never destroyed: queue threads outlive main().
State& state() {
  static auto* instance = new State;
  return *instance;
}

bool exists(std::string_view name) {
  for (const auto& [selector, version] : kIntroduced)
    if (selector == name) return get("macos") >= version;
  return true;
}

const char* hand_over(std::string text) {
  thread_local std::string kept;
  kept = std::move(text);
  return kept.c_str();
}

__attribute__((constructor)) void count_objects() { GSDebugAllocationActive(YES); }

}  // namespace

void report(const std::string& message) {
  std::fprintf(stderr, "stand-in abort: %s\n", message.c_str());
  if (get("recording_process") != getpid()) std::abort();
  const std::lock_guard lock(state().mutex);
  state().violations += message + '\n';
}

void violation(const std::string& message) {
  report(message);
  throw Violation("stand-in abort: " + message);
}

void enter(const char* name) {
  if (!standin_inside_pool()) violation(std::string(name) + " was called outside an autorelease pool");
  if (!exists(name)) violation(std::string(name) + " is an unrecognized selector on this macOS");
  const std::lock_guard lock(state().mutex);
  ++state().calls[name];
  if (state().raising == name)
    @throw [NSException exceptionWithName:NSInvalidArgumentException
                                   reason:@"The stand-in raised this"
                                 userInfo:nil];
}

bool exists(SEL selector) { return exists(sel_getName(selector)); }

std::string other_readings() {
  const std::lock_guard lock(state().mutex);
  return state().readings;
}

bool other_reading(const char* fact) {
  const std::string chosen = other_readings();
  return chosen == "all" || (',' + chosen + ',').find(',' + std::string(fact) + ',') != std::string::npos;
}

int64_t get(const char* name) {
  const std::lock_guard lock(state().mutex);
  return state().numbers[name];
}

void add(const char* name, int64_t amount) {
  const std::lock_guard lock(state().mutex);
  state().numbers[name] += amount;
}

bool due(const char* name) {
  const std::lock_guard lock(state().mutex);
  int64_t& left = state().numbers[name];
  if (left == 0) return false;
  return --left == 0;
}

bool allocation_fails() {
  add("allocations");
  return due("failing_allocation") || get("all_allocations_fail") != 0;
}

void wait_while_paused() {
  std::unique_lock lock(state().mutex);
  state().changed.wait(lock, [] { return state().numbers["paused"] == 0; });
}

}  // namespace standin

using standin::state;

extern "C" {

bool standin_available(const char* platform) {
  return standin::get("macos") >= standin::parse_version(platform + sizeof("macOS"));
}

int64_t standin_get(const char* name) { return standin::get(name); }

void standin_set(const char* name, int64_t value) {
  const std::lock_guard lock(state().mutex);
  state().numbers[name] = value;
  state().changed.notify_all();
}

void standin_set_readings(const char* readings) {
  const std::lock_guard lock(state().mutex);
  state().readings = readings;
}

void standin_set_raising(const char* selector) {
  const std::lock_guard lock(state().mutex);
  state().raising = selector;
}

void standin_report(const char* message) { standin::report(message); }

const char* standin_take_violations() {
  const std::lock_guard lock(state().mutex);
  return standin::hand_over(std::exchange(state().violations, {}));
}

// The next two return lines of "name count".
const char* standin_calls() {
  const std::lock_guard lock(state().mutex);
  std::string lines;
  for (const auto& [name, count] : state().calls) lines += name + ' ' + std::to_string(count) + '\n';
  return standin::hand_over(std::move(lines));
}

const char* standin_live_objects() {
  std::string lines;
  const int count = objc_getClassList(nullptr, 0);
  auto* classes = static_cast<__unsafe_unretained Class*>(std::calloc(count, sizeof(Class)));
  objc_getClassList(classes, count);
  for (int i = 0; i < count; ++i) {
    const std::string name = class_getName(classes[i]);
    if (name.starts_with("MPS") || name.starts_with("MTL") || name.starts_with("Standin"))
      lines += name + ' ' + std::to_string(GSDebugAllocationCount(classes[i])) + '\n';
  }
  std::free(static_cast<void*>(classes));
  return standin::hand_over(std::move(lines));
}

}  // extern "C"
