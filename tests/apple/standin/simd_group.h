// The threads of one SIMD group, as fibres that take turns on the calling thread.
#pragma once

#include <ucontext.h>

#include <functional>
#include <memory>
#include <vector>

namespace standin {

class SimdGroup {
 public:
  static constexpr unsigned kLanes = 32;

  // Runs `body` for each lane, to its end.
  void run(const std::function<void(unsigned lane)>& body);
  // Metal's `simd_sum`, for a lane that is running. All the lanes must reach it.
  static float sum(float value);

 private:
  static constexpr size_t kStackBytes = 65536;
  struct Lane {
    ucontext_t context;
    std::unique_ptr<char[]> stack{new char[kStackBytes]};
    bool ended;
  };

  static void start_lane();

  std::vector<Lane> lanes_{kLanes};
  ucontext_t scheduler_;
  const std::function<void(unsigned)>* body_ = nullptr;
  unsigned running_ = 0;
  float gathered_ = 0;
  float total_ = 0;
};

}  // namespace standin
