// The functions that sim_backend.py calls. One translation unit, since each would parse PyTorch's headers again.
#include "operators.h"
#include "tracer.h"

C10_REGISTER_GUARD_IMPL(PrivateUse1, sim::Runtime);

extern "C" {

void install(bool has_tracer) {
  c10::SetAllocator(sim::kType, &sim::allocator);
  at::RegisterPrivateUse1HooksInterface(new sim::Hooks);
  sim::register_operators();
  if (has_tracer) {
    sim::register_tracer();
  }
}

void plant(const char* op, int microseconds) { sim::timeline.plant(op, microseconds * int64_t{1000}); }
int waits() { return sim::timeline.waits; }
int is_capturing() { return sim::timeline.is_capturing; }
void begin_capture() { sim::timeline.begin_capture(); }
void end_capture() { sim::timeline.is_capturing = false; }
void replay() { sim::timeline.replay(sim::current_device); }
}
