// Gives PyTorch's profiler the device's API calls and kernels, as CUPTI does for CUDA.
#pragma once

#include <libkineto.h>
#include <output_base.h>
#include <torch/csrc/profiler/standalone/privateuse1_profiler.h>

#include "timeline.h"

namespace sim {

class TracerSession : public libkineto::IActivityProfilerSession {
 public:
  void start() override { timeline.start_logging(); }

  void stop() override {
    calls_ = timeline.stop_logging();
    stopped_ns_ = now_ns();
  }

  void pushCorrelationId(uint64_t id) override { open_operators.push_back(id); }

  void popCorrelationId() override {
    if (!open_operators.empty()) {
      open_operators.pop_back();
    }
  }

  void processTrace(libkineto::ActivityLogger& logger, libkineto::getLinkedActivityCallback operator_with_id, int64_t,
                    int64_t) override {
    static int correlation = 0;
    for (const ApiCall& call : calls_) {
      correlation++;
      const auto* caller = operator_with_id(call.operator_id);
      auto& on_host = add(libkineto::ActivityType::PRIVATEUSE1_RUNTIME, {call.name, call.start_ns, call.end_ns},
                          correlation, caller);
      on_host.device = getpid();
      on_host.resource = on_host.threadId = call.thread;
      on_host.log(logger);
      for (const Kernel& kernel : call.kernels) {
        // A kernel that had not finished when the profiler stopped is lost.
        if (kernel.end_ns <= stopped_ns_) {
          auto& on_device = add(libkineto::ActivityType::CONCURRENT_KERNEL, kernel, correlation, caller);
          on_device.device = call.device;
          on_device.resource = kStream;
          on_device.addMetadata("device", call.device);
          on_device.addMetadata("stream", kStream);
          on_device.log(logger);
        }
      }
    }
  }

  void processTrace(libkineto::ActivityLogger&) override {}
  std::vector<std::string> errors() override { return {}; }
  std::unique_ptr<libkineto::DeviceInfo> getDeviceInfo() override { return nullptr; }
  std::vector<libkineto::ResourceInfo> getResourceInfos() override { return {}; }
  std::unique_ptr<libkineto::CpuTraceBuffer> getTraceBuffer() override { return std::move(activities_); }

 private:
  static constexpr int kStream = 7;

  libkineto::GenericTraceActivity& add(libkineto::ActivityType type, const Kernel& span, int correlation,
                                       const libkineto::ITraceActivity* caller) {
    static const libkineto::TraceSpan whole_trace(0, 0, "sim");
    activities_->emplace_activity(whole_trace, type, span.name);
    auto& activity = *activities_->activities.back();
    activity.startTime = span.start_ns;
    activity.endTime = span.end_ns;
    activity.id = correlation;
    activity.linked = caller;
    activity.addMetadata("correlation", correlation);
    return activity;
  }

  std::unique_ptr<libkineto::CpuTraceBuffer> activities_ = std::make_unique<libkineto::CpuTraceBuffer>();
  std::vector<ApiCall> calls_;
  int64_t stopped_ns_ = 0;
};

class Tracer : public libkineto::IActivityProfiler {
  using Types = std::set<libkineto::ActivityType>;
  using Session = std::unique_ptr<libkineto::IActivityProfilerSession>;

 public:
  const std::string& name() const override { return name_; }
  const Types& availableActivities() const override { return types_; }

  Session configure(const Types& wanted, const libkineto::Config&) override {
    return wanted.count(libkineto::ActivityType::CONCURRENT_KERNEL) ? std::make_unique<TracerSession>() : nullptr;
  }

  Session configure(int64_t, int64_t, const Types& wanted, const libkineto::Config& config) override {
    return configure(wanted, config);
  }

 private:
  const std::string name_ = "sim";
  const Types types_{libkineto::ActivityType::CONCURRENT_KERNEL, libkineto::ActivityType::PRIVATEUSE1_RUNTIME};
};

inline void register_tracer() {
  torch::profiler::impl::PrivateUse1ProfilerRegistry::instance().registerFactory(
      [] { return std::make_unique<Tracer>(); });
}

}  // namespace sim
