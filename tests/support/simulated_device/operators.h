// Every operator: the CPU's own kernel runs on the device's bytes, and a kernel of the planted length is queued.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <set>

#include "runtime.h"

namespace sim {

constexpr auto kKey = c10::DispatchKey::PrivateUse1;

inline at::Tensor empty(c10::IntArrayRef sizes, std::optional<c10::ScalarType> type, std::optional<c10::Layout>,
                        std::optional<c10::Device> device, std::optional<bool>,
                        std::optional<c10::MemoryFormat> format) {
  c10::DeviceGuard on_device(*device);
  return at::detail::empty_generic(sizes, &allocator, c10::DispatchKeySet(kKey), c10::dtype_or_default(type), format);
}

inline at::Tensor empty_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides, std::optional<c10::ScalarType> type,
                                std::optional<c10::Layout>, std::optional<c10::Device> device, std::optional<bool>) {
  c10::DeviceGuard on_device(*device);
  return at::detail::empty_strided_generic(sizes, strides, &allocator, c10::DispatchKeySet(kKey),
                                           c10::dtype_or_default(type));
}

// While one exists, the profiler sees neither the CPU's operators nor its allocations.
struct Unprofiled {
  at::DisableRecordFunctionGuard no_operators;
  c10::DebugInfoGuard no_allocations{std::make_shared<c10::ThreadLocalDebugInfo>()};
};

// One call's tensors, each with a CPU tensor that has the same bytes.
class Twins {
 public:
  c10::IValue to_host(const c10::IValue& value) {
    if (value.isDevice() && value.toDevice().type() == kType) {
      device = or_current(value.toDevice().index());
      return c10::Device(c10::kCPU);
    }
    return mapped(value, &Twins::host_twin);
  }

  c10::IValue to_device(const c10::IValue& value) { return mapped(value, &Twins::device_twin); }

  // The CPU's kernel may have resized its arguments.
  void write_back() {
    for (const auto& [own, twin] : pairs_) {
      take_contents(own, twin);
    }
  }

  int device = -1;
  bool has_host_tensor = false;
  bool has_two_devices = false;

 private:
  c10::IValue mapped(const c10::IValue& value, at::Tensor (Twins::*convert)(const at::Tensor&)) {
    if (value.isTensor() && value.toTensor().defined()) {
      return (this->*convert)(value.toTensor());
    }
    if (!value.isTensorList() && !value.isOptionalTensorList()) {
      return value;
    }
    auto list = value.toList().copy();
    for (size_t place = 0; place < list.size(); place++) {
      list.set(place, mapped(list.get(place), convert));
    }
    return list;
  }

  at::Tensor host_twin(const at::Tensor& tensor) {
    if (tensor.device().type() != kType) {
      has_host_tensor |= tensor.dim() > 0;
      pairs_.emplace_back(tensor, tensor);
      return tensor;
    }
    has_two_devices |= device >= 0 && device != tensor.get_device();
    device = tensor.get_device();
    for (const auto& [own, twin] : pairs_) {
      if (own.is_same(tensor)) {
        return twin;
      }
    }
    c10::DataPtr borrowed(tensor.storage().mutable_data(), c10::Device(c10::kCPU));
    c10::Storage storage({}, tensor.storage().nbytes(), std::move(borrowed), c10::GetCPUAllocator(), true);
    auto twin = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CPU),
                                                         tensor.dtype());
    copy_layout(twin, tensor);
    pairs_.emplace_back(tensor, twin);
    return twin;
  }

  at::Tensor device_twin(const at::Tensor& result) {
    for (const auto& [own, twin] : pairs_) {
      if (twin.is_same(result)) {
        return own;
      }
    }
    at::Tensor made = empty({0}, result.scalar_type(), {}, c10::Device(kType, device), {}, {});
    take_contents(made, result);
    return made;
  }

  static void take_contents(const at::Tensor& own, const at::Tensor& twin) {
    if (own.is_same(twin)) {
      return;
    }
    const c10::Storage& source = twin.storage();
    if (source.data() != own.storage().data()) {
      enlarge(own.storage(), source.nbytes());
      std::copy_n(static_cast<const char*>(source.data()), source.nbytes(),
                  static_cast<char*>(own.storage().mutable_data()));
    }
    copy_layout(own, twin);
  }

  static void copy_layout(const at::Tensor& target, const at::Tensor& source) {
    target.unsafeGetTensorImpl()->set_sizes_and_strides(source.sizes(), source.strides(), source.storage_offset());
  }

  std::vector<std::pair<at::Tensor, at::Tensor>> pairs_;
};

inline void run_kernel(const c10::OperatorHandle& op, c10::Stack* stack) {
  const std::string& name = op.schema().name();
  const c10::Stack arguments = torch::jit::pop(*stack, op.schema().arguments().size());
  const bool is_copy = name == "aten::copy_";
  const bool is_indexing = name.find("index") != std::string::npos;

  auto twins = std::make_unique<Twins>();
  c10::Stack on_host;
  for (const auto& argument : arguments) {
    on_host.push_back(twins->to_host(argument));
  }
  const bool is_mixed = twins->has_two_devices || (twins->has_host_tensor && !is_indexing);
  TORCH_CHECK(is_copy || !is_mixed, "Expected all tensors to be on the same device, in ", name);
  const int device = twins->device = or_current(twins->device);
  {
    Unprofiled unprofiled;
    at::AutoDispatchBelowADInplaceOrView below_autograd;
    op.callBoxed(&on_host);
  }
  twins->write_back();
  for (const auto& result : on_host) {
    stack->push_back(twins->to_device(result));
  }
  {
    Unprofiled unprofiled;
    on_host.clear();
    twins.reset();
  }
  if (name == "aten::resize_") {
    return;
  }
  timeline.launch(device, name);

  // As on CUDA, the host waits for a value that it reads, and for a copy to or from it that is not `non_blocking`.
  const bool reads_value = name == "aten::_local_scalar_dense" || name == "aten::equal" || name == "aten::nonzero";
  const bool is_blocking_copy =
      is_copy && !arguments[2].toBool() && (arguments[0].toTensor().is_cpu() || arguments[1].toTensor().is_cpu());
  if (reads_value || is_blocking_copy) {
    timeline.wait("simStreamSynchronize", device, timeline.done_at(device));
  }
}

// A view touches no bytes, so the CPU's code can make it from the device's own tensor.
inline void make_view(const c10::OperatorHandle& op, c10::Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
}

inline bool is_view(const c10::FunctionSchema& schema) {
  if (schema.name() == "aten::set_" || schema.name() == "aten::is_set_to") {
    return true;
  }
  const c10::AliasInfo* alias = schema.returns().empty() ? nullptr : schema.returns()[0].alias_info();
  return alias != nullptr && !alias->isWrite();
}

inline void register_operators() {
  // These have no kernel for the CPU alone: they choose one by their tensors' device.
  const std::set<std::string> choosers{"aten::copy_", "aten::convolution", "aten::convolution_backward"};
  auto* library = new torch::Library(torch::Library::IMPL, "aten", kKey, __FILE__, __LINE__);
  library->impl("empty.memory_format", empty);
  library->impl("empty_strided", empty_strided);
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const c10::OperatorHandle op = *dispatcher.findOp(name);
    const std::string full_name = c10::toString(name);
    const bool is_wanted = op.hasKernelForDispatchKey(c10::DispatchKey::CPU) || choosers.count(full_name);
    if (is_wanted && full_name.starts_with("aten::") && op.hasSchema() && !op.hasKernelForDispatchKey(kKey)) {
      library->impl(full_name.c_str(), is_view(op.schema()) ? torch::CppFunction::makeFromBoxedFunction<make_view>()
                                                            : torch::CppFunction::makeFromBoxedFunction<run_kernel>());
    }
  }
}

}  // namespace sim
