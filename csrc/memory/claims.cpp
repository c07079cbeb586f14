#include "memory/claims.h"

#include <pthread.h>

#include <algorithm>
#include <map>
#include <utility>

#include "memory/buffer.h"

namespace mg {

std::atomic<bool> detail::any_claims{false};

namespace {

// Memory that the host cannot see is told apart by its buffer alone.
struct AddressRange {
  uint64_t space;
  uintptr_t first;
  uintptr_t last;

  explicit AddressRange(const Buffer& buffer)
      : space(buffer.host_visible() ? 0 : buffer.id()),
        first(reinterpret_cast<uintptr_t>(buffer.address())),
        last(first + buffer.size()) {}
  bool overlaps(const AddressRange& other) const {
    return space == other.space && std::max(first, other.first) < std::min(last, other.last);
  }
  auto operator<=>(const AddressRange&) const = default;
};

constexpr uint64_t kNever = UINT64_MAX;

// When the memory was first claimed for each use.
struct Moments {
  uint64_t read = kNever;
  uint64_t written = kNever;
};

struct Owner {
  EventPtr event;
  bool active = false;
  std::map<AddressRange, Moments> claims;

  bool writes_before(const AddressRange& extent, uint64_t moment) const {
    return std::any_of(claims.begin(), claims.end(), [&](const auto& entry) {
      return entry.second.written < moment && entry.first.overlaps(extent);
    });
  }
  bool uses(const AddressRange& extent) const {
    return std::any_of(claims.begin(), claims.end(),
                       [&](const auto& entry) { return entry.first.overlaps(extent); });
  }
};

struct Registry {
  std::mutex mutex;
  std::vector<Owner> owners;
  uint64_t clock = 0;

  auto find(const Event& event) {
    return std::find_if(owners.begin(), owners.end(),
                        [&](const Owner& owner) { return owner.event.get() == &event; });
  }
};

// Never destroyed: buffers may outlive static destructors.
Registry& registry() {
  static Registry* const instance = [] {
    const auto unlock = [] { registry().mutex.unlock(); };
    pthread_atfork([] { registry().mutex.lock(); }, unlock, unlock);
    return new Registry;
  }();
  return *instance;
}

thread_local const Event* acting_for = nullptr;

template <class Predicate>
std::vector<EventPtr> visible_owners(Predicate matches) {
  std::vector<EventPtr> events;
  if (!detail::any_claims) return events;
  const std::lock_guard lock(registry().mutex);
  for (const Owner& owner : registry().owners) {
    const bool hidden = acting_for && (!owner.active || owner.event.get() == acting_for);
    if (!hidden && matches(owner)) events.push_back(owner.event);
  }
  return events;
}

}  // namespace

void claim(const Buffer& buffer, bool written, const EventPtr& owner) {
  Registry& all = registry();
  const std::lock_guard lock(all.mutex);
  auto found = all.find(*owner);
  if (found == all.owners.end()) found = all.owners.insert(found, Owner{owner});
  Moments& moments = found->claims[AddressRange(buffer)];
  uint64_t& moment = written ? moments.written : moments.read;
  moment = std::min(moment, ++all.clock);
  detail::any_claims = true;
}

void activate_claims(const Event& owner) {
  Registry& all = registry();
  const std::lock_guard lock(all.mutex);
  const auto found = all.find(owner);
  if (found == all.owners.end()) return;
  found->active = true;
  // The list is in the order in which the work runs.
  const auto first_inactive =
      std::find_if(all.owners.begin(), found, [](const Owner& other) { return !other.active; });
  std::rotate(first_inactive, found, found + 1);
}

void drop_claims(const Event& owner) {
  Registry& all = registry();
  const std::lock_guard lock(all.mutex);
  if (const auto found = all.find(owner); found != all.owners.end()) all.owners.erase(found);
  detail::any_claims = !all.owners.empty();
}

bool reads_inactive_claim(const Event& owner) {
  Registry& all = registry();
  const std::lock_guard lock(all.mutex);
  const auto reader = all.find(owner);
  if (reader == all.owners.end()) return false;
  for (const Owner& other : all.owners) {
    if (other.active || &other == &*reader) continue;
    for (const auto& [extent, moments] : reader->claims) {
      const bool reads_first = moments.read < moments.written;
      if (reads_first && other.writes_before(extent, moments.read)) return true;
    }
  }
  return false;
}

ActingFor::ActingFor(const Event& owner) : previous_(std::exchange(acting_for, &owner)) {}
ActingFor::~ActingFor() { acting_for = previous_; }

std::vector<EventPtr> claimed_writes(const Buffer& buffer) {
  return visible_owners(
      [extent = AddressRange(buffer)](const Owner& owner) { return owner.writes_before(extent, kNever); });
}

std::vector<EventPtr> active_claims(const Buffer& buffer) {
  return visible_owners(
      [extent = AddressRange(buffer)](const Owner& owner) { return owner.active && owner.uses(extent); });
}

}  // namespace mg
