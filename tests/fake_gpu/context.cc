// Contexts, primary and other.
#include "tests/fake_gpu/state.h"

namespace peermap::fake_gpu {
namespace {

constexpr size_t kContextFootprint = size_t{524} << 20;

thread_local Context* current = nullptr;

// The thread's context, living or not.
Context* Selected() {
  return current == nullptr && Gpu().traits.implicit_contexts ? &Gpu().contexts.front() : current;
}

Context* FindContext(void* handle) {
  for (Context& context : Gpu().contexts) {
    if (&context == handle) return &context;
  }
  return nullptr;
}

Code Begin(Context& context) {
  if (context.id != 0) return kOk;
  context.footprint = Block::Create({.charge = kContextFootprint,
                                     .kind = BlockKind::kContext,
                                     .node_device = Gpu().devices[context.device]});
  if (context.footprint == nullptr) return kOutOfMemory;
  context.id = ++Gpu().last_id;
  context.default_stream = AddStream(context, true);
  return kOk;
}

// VMM and pool memory belong to no context, and stay.
void End(Context& context) {
  for (const auto& stream : std::set(context.streams)) RemoveStream(stream);
  auto& mappings = Gpu().mappings;
  for (auto next = mappings.begin(); next != mappings.end();) {
    Mapping& mapping = (next++)->second;
    if (mapping.context == &context) RemoveMapping(mapping);
  }
  context = {.device = context.device, .retains = context.retains, .draining = context.draining};
  Gpu().progress.notify_all();
}

}  // namespace

Code CheckContext(const Context& context) {
  return context.id == 0 ? kContextIsDestroyed : context.error;
}

Code CurrentContext(Context** context) {
  *context = Selected();
  if (*context == nullptr) return kInvalidContext;
  if (Gpu().traits.implicit_contexts) FAKE_GPU_TRY(Begin(**context));
  return CheckContext(**context);
}

Code PrimaryRetain(void** context, int device) {
  FAKE_GPU_LOCK();
  FAKE_GPU_TRY(CheckDevice(device));
  Context& primary = Gpu().contexts[device];
  FAKE_GPU_TRY(Begin(primary));
  ++primary.retains;
  *context = &primary;
  return kOk;
}

Code PrimaryRelease(int device) {
  FAKE_GPU_LOCK();
  FAKE_GPU_TRY(CheckDevice(device));
  Context& primary = Gpu().contexts[device];
  if (primary.retains == 0) return kInvalidContext;
  if (--primary.retains == 0) End(primary);
  return kOk;
}

Code PrimaryReset(int device) {
  FAKE_GPU_LOCK();
  FAKE_GPU_TRY(CheckDevice(device));
  End(Gpu().contexts[device]);
  return kOk;
}

Code PrimaryIsActive(bool* active, int device) {
  FAKE_GPU_LOCK();
  FAKE_GPU_TRY(CheckDevice(device));
  *active = Gpu().contexts[device].id != 0;
  return kOk;
}

Code ContextCreate(void** context, int device) {
  FAKE_GPU_LOCK();
  FAKE_GPU_TRY(CheckDevice(device));
  Context& created = Gpu().contexts.emplace_back(Context{.device = device});
  FAKE_GPU_TRY(Begin(created));
  *context = current = &created;
  return kOk;
}

Code ContextDestroy(void* context) {
  FAKE_GPU_LOCK();
  Context* found = FindContext(context);
  if (found == nullptr || found == &Gpu().contexts[found->device]) return kInvalidContext;
  End(*found);
  if (current == found) current = nullptr;
  return kOk;
}

Code ContextGetCurrent(void** context) {
  FAKE_GPU_LOCK();
  *context = Selected();
  return kOk;
}

Code ContextSetCurrent(void* context) {
  FAKE_GPU_LOCK();
  Context* found = FindContext(context);
  if (found != context) return kInvalidContext;
  current = found;
  return kOk;
}

Code ContextGetId(uint64_t* id, void* context) {
  FAKE_GPU_LOCK();
  const Context* found = context == nullptr ? Selected() : FindContext(context);
  if (found == nullptr) return kInvalidContext;
  FAKE_GPU_TRY(CheckContext(*found));
  *id = found->id;
  return kOk;
}

Code ContextSynchronize() {
  FAKE_GPU_LOCK();
  Context* context = nullptr;
  FAKE_GPU_TRY(CurrentContext(&context));
  FAKE_GPU_TRY(CheckNoCapture());
  AwaitContext(lock, *context);
  return CheckContext(*context);
}

Code ContextEnablePeerAccess(int peer) {
  FAKE_GPU_LOCK();
  Context* context = nullptr;
  FAKE_GPU_TRY(CurrentContext(&context));
  FAKE_GPU_TRY(CheckDevice(peer));
  if (!CanReach(context->device, peer)) return kPeerAccessUnsupported;
  context->peers.insert(peer);
  return kOk;
}

Code GetDevice(int* device) {
  FAKE_GPU_LOCK();
  if (Selected() == nullptr) return kInvalidContext;
  *device = Selected()->device;
  return kOk;
}

Code SetDevice(int device) {
  FAKE_GPU_LOCK();
  FAKE_GPU_TRY(CheckDevice(device));
  current = &Gpu().contexts[device];
  return kOk;
}

}  // namespace peermap::fake_gpu
