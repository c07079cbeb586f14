#include "memory/weight_cache.h"

#include <pthread.h>

#include <mutex>
#include <unordered_map>

#include "base/error.h"
#include "memory/copy.h"
#include "memory/stats.h"

namespace mg {
namespace {

constexpr int64_t kMostInlineBytes = 256;
// A recipe holds those of its operands, so without a bound it could double with each step of a chain.
constexpr size_t kLongestRecipe = 4096;

class Forms {
 public:
  // Never destroyed: other threads may still be compiling at exit.
  static Forms& instance() {
    static Forms* const forms = [] {
      pthread_atfork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); },
                     [] {
                       // The child keeps the finished forms, but has none of the threads that were making
                       // one.
                       ++instance().forks_;
                       instance().mutex_.unlock();
                     });
      return new Forms;
    }();
    return *forms;
  }

  std::shared_ptr<void> find_or_make(const std::string& key,
                                     const std::function<std::shared_ptr<void>()>& make) {
    std::unique_lock lock(mutex_);
    sweep();
    Entry& entry = entries_[key];
    if (std::shared_ptr<void> form = entry.form.lock()) return form;
    std::shared_ptr<std::mutex> making = entry.forks == forks_ ? entry.making.lock() : nullptr;
    if (!making) {
      entry.making = making = std::make_shared<std::mutex>();
      entry.forks = forks_;
    }
    lock.unlock();

    const std::lock_guard turn(*making);
    lock.lock();
    if (std::shared_ptr<void> form = entry.form.lock()) return form;
    lock.unlock();
    std::shared_ptr<void> form = make();
    lock.lock();
    entry.form = form;
    return form;
  }

 private:
  struct Entry {
    std::weak_ptr<void> form;
    // Held by the threads that are making the form or waiting for it, which keeps the entry from the sweep.
    std::weak_ptr<std::mutex> making;
    int64_t forks = 0;  // when `making` was made
  };

  void sweep() {
    if (entries_.size() < next_sweep_) return;
    std::erase_if(entries_, [](const auto& item) {
      return item.second.form.expired() && item.second.making.expired();
    });
    next_sweep_ = 2 * entries_.size() + 64;
  }

  std::mutex mutex_;  // never held while a form is made or freed
  std::unordered_map<std::string, Entry> entries_;
  size_t next_sweep_ = 64;
  int64_t forks_ = 0;
};

// The memory of a constant that `derive_constant` made, and the name that it has in keys.
class DerivedBuffer final : public Buffer {
 public:
  DerivedBuffer(const TensorData& data, const std::string& recipe)
      : Buffer(nullptr, data.address(), data.nbytes(), true),
        memory_(data.buffer),
        name_(recipe.size() <= kLongestRecipe ? str('(', recipe, ')') : str(id())) {}

  const std::string& name() const { return name_; }

 private:
  BufferPtr memory_;
  std::string name_;
};

}  // namespace

std::shared_ptr<void> find_or_make(const std::string& key,
                                   const std::function<std::shared_ptr<void>()>& make) {
  return Forms::instance().find_or_make(key, make);
}

std::string WeightCache::key(const TensorData& constant) {
  const auto* derived = dynamic_cast<const DerivedBuffer*>(constant.buffer.get());
  return str(derived ? derived->name() : str(constant.buffer->id()), '+', constant.offset, constant.dtype,
             constant.shape);
}

std::string WeightCache::value_key(const TensorData& constant) {
  if (constant.nbytes() > kMostInlineBytes) return key(constant);
  return str(constant.dtype, constant.shape).append(constant.as<char>(), constant.nbytes());
}

std::shared_ptr<const TensorData> WeightCache::aligned(const TensorData& constant) const {
  if (constant.is_aligned()) return std::make_shared<TensorData>(constant);
  return get<TensorData>(constant, "aligned", [&] {
    auto copy = std::make_shared<TensorData>(dense_copy(constant));
    count_copy(constant.nbytes());
    constant.buffer->release_pages(constant.offset, constant.nbytes());
    return copy;
  });
}

TensorData derive_constant(DType dtype, const Shape& shape, const std::function<std::string()>& recipe,
                           const std::function<TensorData()>& make) {
  if (element_count(shape) * itemsize(dtype) <= kMostInlineBytes) return make();
  const std::string key = str(dtype, shape, recipe());
  const std::shared_ptr<void> buffer =
      find_or_make(key, [&] { return std::make_shared<DerivedBuffer>(make(), key); });
  return TensorData::dense(std::static_pointer_cast<DerivedBuffer>(buffer), dtype, shape);
}

}  // namespace mg
