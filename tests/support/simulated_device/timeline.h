// When each device would finish its work. The arithmetic itself is done at once, by the CPU.
#pragma once

#include <c10/util/Exception.h>
#include <unistd.h>

#include <chrono>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace sim {

constexpr int kDeviceCount = 2;
// As on real devices, a launch into a full queue blocks the host.
constexpr size_t kQueueLength = 1024;
constexpr int64_t kLaunchDelayNs = 2'000;
constexpr int64_t kUsualKernelNs = 5'000;

// The profiler's activities are on the system clock.
inline int64_t now_ns() {
  return std::chrono::duration_cast<std::chrono::nanoseconds>(std::chrono::system_clock::now().time_since_epoch())
      .count();
}

// A sleep overshoots, so the end of a wait is spent spinning.
inline void block_until(int64_t time_ns) {
  constexpr int64_t kSpinNs = 300'000;
  std::this_thread::sleep_for(std::chrono::nanoseconds(time_ns - kSpinNs - now_ns()));
  while (now_ns() < time_ns) {
  }
}

struct Kernel {
  std::string name;
  int64_t start_ns;
  int64_t end_ns;
};

// One call of the device's API, with the kernels that it queued.
struct ApiCall {
  std::string name;
  int device;
  int64_t start_ns;
  std::vector<Kernel> kernels;
  int64_t end_ns = 0;
  int thread = 0;
  uint64_t operator_id = 0;
};

// The profiler's ids of the operators that this thread is in.
inline thread_local std::vector<uint64_t> open_operators;

class Timeline {
 public:
  void plant(const std::string& op, int64_t duration_ns) {
    std::lock_guard guard(mutex_);
    planted_ns_[op] = duration_ns;
  }

  // When the device will have done all that is queued now.
  int64_t done_at(int device) {
    std::lock_guard guard(mutex_);
    return std::max(now_ns(), queues_[device].empty() ? 0 : queues_[device].back());
  }

  void launch(int device, const std::string& op) {
    if (is_capturing) {
      captured_.push_back(op);
    } else {
      queue("simLaunchKernel", device, {op});
    }
  }

  void wait(const std::string& call_name, int device, int64_t until_ns) {
    TORCH_CHECK(!is_capturing, call_name, " is not permitted while a graph is being captured");
    ApiCall call{call_name, device, now_ns()};
    block_until(until_ns);
    waits++;
    log(std::move(call));
  }

  void begin_capture() {
    captured_.clear();
    is_capturing = true;
  }

  // Only the latest graph is kept.
  void replay(int device) { queue("simGraphLaunch", device, captured_); }

  void start_logging() {
    std::lock_guard guard(mutex_);
    calls_.clear();
    is_logging_ = true;
  }

  std::vector<ApiCall> stop_logging() {
    std::lock_guard guard(mutex_);
    is_logging_ = false;
    return std::move(calls_);
  }

  bool is_capturing = false;
  int64_t waits = 0;

 private:
  void queue(const std::string& call_name, int device, const std::vector<std::string>& ops) {
    ApiCall call{call_name, device, now_ns()};
    for (const auto& op : ops) {
      block_until(room_at(device));
      int64_t start_ns = std::max(done_at(device), now_ns() + kLaunchDelayNs);
      std::lock_guard guard(mutex_);
      int64_t end_ns = start_ns + (planted_ns_.count(op) ? planted_ns_[op] : kUsualKernelNs);
      queues_[device].push_back(end_ns);
      call.kernels.push_back({"sim_" + op.substr(op.find("::") + 2), start_ns, end_ns});
    }
    log(std::move(call));
  }

  int64_t room_at(int device) {
    std::lock_guard guard(mutex_);
    auto& ends_ns = queues_[device];
    while (!ends_ns.empty() && ends_ns.front() <= now_ns()) {
      ends_ns.pop_front();
    }
    return ends_ns.size() < kQueueLength ? 0 : ends_ns.front();
  }

  void log(ApiCall call) {
    call.end_ns = now_ns();
    call.thread = gettid();
    call.operator_id = open_operators.empty() ? 0 : open_operators.back();
    std::lock_guard guard(mutex_);
    if (is_logging_) {
      calls_.push_back(std::move(call));
    }
  }

  std::mutex mutex_;
  std::map<std::string, int64_t> planted_ns_;
  // The end of each kernel that may not have finished.
  std::deque<int64_t> queues_[kDeviceCount];
  std::vector<std::string> captured_;
  std::vector<ApiCall> calls_;
  bool is_logging_ = false;
};

// Never destroyed, since PyTorch's threads may outlive static objects.
inline Timeline& timeline = *new Timeline;

}  // namespace sim
