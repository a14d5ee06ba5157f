// What PyTorch asks of any device: memory, a current device, a stream and events.
#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/alloc_cpu.h>

#include "timeline.h"

namespace sim {

constexpr auto kType = c10::DeviceType::PrivateUse1;
inline thread_local c10::DeviceIndex current_device = 0;

inline c10::DeviceIndex or_current(c10::DeviceIndex index) { return index < 0 ? current_device : index; }

class Allocator : public c10::DeviceAllocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    // The variable is read each time, so that a script can lower the limit as it runs.
    const char* most = std::getenv("SIM_LARGEST_ALLOCATION");
    TORCH_CHECK_WITH(OutOfMemoryError, !most || bytes <= std::stoull(most), "SIM out of memory. Tried to allocate ",
                     bytes / 1048576.0, " MiB.");
    auto* block = new Block{this, c10::alloc_cpu(bytes), static_cast<int64_t>(bytes), current_device};
    count(*block, block->bytes);
    return {block->data, block, free_block, c10::Device(kType, current_device)};
  }

  void copy_data(void* target, const void* source, size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex device) override { return stats_[device]; }
  void resetPeakStats(c10::DeviceIndex device) override { stats_[device].allocated_bytes[0].reset_peak(); }
  void resetAccumulatedStats(c10::DeviceIndex) override {}
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t) override {}
  void recordStream(const c10::DataPtr&, c10::Stream) override {}

 private:
  struct Block {
    Allocator* owner;
    void* data;
    int64_t bytes;
    c10::DeviceIndex device;
  };

  static void free_block(void* context) {
    std::unique_ptr<Block> block(static_cast<Block*>(context));
    block->owner->count(*block, -block->bytes);
    c10::free_cpu(block->data);
  }

  void count(const Block& block, int64_t change) {
    if (change == 0) {
      return;
    }
    std::lock_guard guard(mutex_);
    auto& in_use = stats_[block.device].allocated_bytes[0];
    if (change > 0) {
      in_use.increase(change);
    } else {
      in_use.decrease(-change);
    }
    c10::reportMemoryUsageToProfiler(block.data, change, in_use.current, in_use.current, {kType, block.device});
  }

  std::mutex mutex_;
  c10::CachingDeviceAllocator::DeviceStats stats_[kDeviceCount];
};

inline Allocator& allocator = *new Allocator;

inline void enlarge(const c10::Storage& storage, size_t bytes) {
  if (bytes > storage.nbytes()) {
    c10::DeviceGuard on_device(storage.device());
    c10::DataPtr larger = allocator.allocate(bytes);
    std::copy_n(static_cast<const char*>(storage.data()), storage.nbytes(), static_cast<char*>(larger.get()));
    storage.set_data_ptr_noswap(std::move(larger));
    storage.set_nbytes(bytes);
  }
}

// Each device has one stream. An event is the time at which its stream reaches it, kept in the pointer itself.
struct Runtime : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kType; }
  c10::DeviceIndex deviceCount() const noexcept override { return kDeviceCount; }
  c10::Device getDevice() const override { return {kType, current_device}; }
  void uncheckedSetDevice(c10::Device device) const noexcept override { current_device = or_current(device.index()); }

  void setDevice(c10::Device device) const override {
    TORCH_CHECK(device.index() < kDeviceCount, "there is no device ", device);
    uncheckedSetDevice(device);
  }

  c10::Device exchangeDevice(c10::Device device) const override {
    c10::Device before = getDevice();
    setDevice(device);
    return before;
  }

  c10::Stream getStream(c10::Device device) const override {
    return c10::Stream(c10::Stream::DEFAULT, {kType, or_current(device.index())});
  }
  c10::Stream getDefaultStream(c10::Device device) const override { return getStream(device); }
  c10::Stream getNewStream(c10::Device device, int) const override { return getStream(device); }
  c10::Stream exchangeStream(c10::Stream stream) const override { return stream; }
  bool isStreamCapturing(const c10::Stream&) const override { return timeline.is_capturing; }

  void synchronizeStream(const c10::Stream& stream) const override {
    timeline.wait("simStreamSynchronize", stream.device_index(), timeline.done_at(stream.device_index()));
  }

  void synchronizeDevice(c10::DeviceIndex index) const override {
    timeline.wait("simDeviceSynchronize", or_current(index), timeline.done_at(or_current(index)));
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex, c10::EventFlag) const override {
    TORCH_CHECK(!timeline.is_capturing, "an event cannot be timed while a graph is being captured");
    *event = reinterpret_cast<void*>(timeline.done_at(stream.device_index()));
  }

  // The arithmetic is done in the host's order, so no stream need wait for another.
  void block(void*, const c10::Stream&) const override {}
  bool queryEvent(void* event) const override { return time_of(event) <= now_ns(); }
  void synchronizeEvent(void* event) const override {
    timeline.wait("simEventSynchronize", current_device, time_of(event));
  }

  double elapsedTime(void* first, void* second, c10::DeviceIndex) const override {
    TORCH_CHECK(queryEvent(first) && queryEvent(second), "the device has not reached both events");
    return (time_of(second) - time_of(first)) / 1e6;
  }

  static int64_t time_of(void* event) { return reinterpret_cast<int64_t>(event); }
};

struct Hooks : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  c10::DeviceIndex deviceCount() const override { return kDeviceCount; }
  c10::DeviceIndex getCurrentDevice() const override { return current_device; }
  c10::Allocator* getPinnedMemoryAllocator() const override { return c10::GetCPUAllocator(); }
  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override { enlarge(storage, bytes); }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex) const override {
    return at::detail::getDefaultCPUGenerator();
  }
};

}  // namespace sim
