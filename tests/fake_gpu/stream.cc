// Streams: queues of work, each run by a thread that starts with the first of it.
#include <pthread.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "tests/fake_gpu/state.h"

namespace peermap::fake_gpu {
namespace {

constexpr uintptr_t kPerThreadHandle = 2;

// A point in each of several streams.
using Marks = std::vector<std::pair<std::shared_ptr<Stream>, uint64_t>>;

void Await(Lock& lock, const Marks& marks) {
  for (const auto& mark : marks) {
    Gpu().progress.wait(lock, [&] { return mark.first->finished >= mark.second; });
  }
}

// The unfinished work of other streams that `stream` takes turns with.
Marks ImplicitWaits(const std::shared_ptr<Stream>& stream) {
  Marks marks;
  if (!stream->blocking) return marks;
  const auto& default_stream = stream->context->default_stream;
  for (const auto& other : stream->context->streams) {
    if (other != stream && other->blocking && other->finished < other->enqueued &&
        (stream == default_stream || other == default_stream)) {
      marks.emplace_back(other, other->enqueued);
    }
  }
  return marks;
}

// Gives an idle stream a hardware queue, and the waits of other streams that are in its queue.
Marks WaitsInQueue(const std::shared_ptr<Stream>& stream) {
  Context& context = *stream->context;
  if (stream->finished == stream->enqueued) {
    std::vector<bool> busy(Gpu().hardware_queues);
    for (const auto& other : context.streams) {
      if (other->finished < other->enqueued) busy[other->hardware_queue] = true;
    }
    const auto free = std::ranges::find(busy, false);
    stream->hardware_queue = free != busy.end()
                                 ? static_cast<int>(free - busy.begin())
                                 : context.next_shared_queue++ % Gpu().hardware_queues;
  }
  Marks marks;
  for (const auto& other : context.streams) {
    if (other != stream && other->hardware_queue == stream->hardware_queue &&
        other->finished < other->last_wait) {
      marks.emplace_back(other, other->last_wait);
    }
  }
  return marks;
}

std::shared_ptr<Stream> PerThreadStream(Context& context) {
  thread_local std::map<uint64_t, std::shared_ptr<Stream>> by_context;
  std::shared_ptr<Stream>& stream = by_context[context.id];
  if (stream == nullptr) stream = AddStream(context, true);
  return stream;
}

void Serve(const std::shared_ptr<Stream>& stream) {
  pthread_setname_np(pthread_self(), "fake-gpu");
  Lock lock(Gpu().mutex);
  while (true) {
    stream->wake.wait(lock, [&] { return stream->destroyed || !stream->queue.empty(); });
    if (stream->queue.empty()) break;
    const Work work = std::move(stream->queue.front());
    stream->queue.pop_front();
    work(lock);
    ++stream->finished;
    Gpu().progress.notify_all();
  }
  stream->context->streams.erase(stream);
}

void Push(const std::shared_ptr<Stream>& stream, Work work) {
  stream->queue.push_back(std::move(work));
  ++stream->enqueued;
  stream->wake.notify_one();
  if (std::exchange(stream->has_thread, true)) return;
  // The program's signals are not for this thread.
  sigset_t all;
  sigset_t old;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &old);
  std::thread(Serve, stream).detach();
  pthread_sigmask(SIG_SETMASK, &old, nullptr);
}

}  // namespace

std::shared_ptr<Stream> AddStream(Context& context, bool blocking) {
  auto stream = std::make_shared<Stream>();
  stream->context = &context;
  stream->context_id = context.id;
  stream->id = ++Gpu().last_id;
  stream->blocking = blocking;
  context.streams.insert(stream);
  Gpu().streams[stream.get()] = stream;
  return stream;
}

void RemoveStream(const std::shared_ptr<Stream>& stream) {
  stream->destroyed = true;
  stream->wake.notify_one();
  if (!stream->has_thread) stream->context->streams.erase(stream);
  Gpu().streams.erase(stream.get());
}

Code FindStream(std::shared_ptr<Stream>* stream, void* handle) {
  if (const auto number = reinterpret_cast<uintptr_t>(handle); number <= kPerThreadHandle) {
    Context* context = nullptr;
    FAKE_GPU_TRY(CurrentContext(&context));
    if (Context* green = CurrentGreenContext()) {
      if (number == kPerThreadHandle) return kInvalidHandle;
      *stream = green->default_stream;
    } else {
      *stream = number == kPerThreadHandle ? PerThreadStream(*context) : context->default_stream;
    }
    return kOk;
  }
  if (!Gpu().traits.checks_streams && Gpu().destroyed_streams.contains(handle)) {
    // A real driver reads freed memory, and only sometimes crashes.
    std::fputs("fake GPU: a stream was used after it had been destroyed\n", stderr);
    std::abort();
  }
  const auto found = Gpu().streams.find(handle);
  if (found == Gpu().streams.end()) return kInvalidHandle;
  *stream = found->second;
  return CheckContext(*found->second->context);
}

Code Enqueue(Lock& lock, const std::shared_ptr<Stream>& stream, Work work,
             const std::function<void()>& on_enqueue) {
  Gpu().progress.wait(lock, [&] {
    return stream->context->draining == 0 && stream->enqueued - stream->finished < kQueueDepth;
  });
  if (stream->destroyed) return kInvalidHandle;
  FAKE_GPU_TRY(CheckNoImplicitCapture(*stream));
  if (stream->capture == CaptureStatus::kInvalidated) return kCaptureInvalidated;
  if (stream->capture == CaptureStatus::kActive) {
    // Only events have such a step, and they have no part in graphs here.
    if (!on_enqueue) AddToGraph(*stream, std::move(work));
    return kOk;
  }
  if (on_enqueue) on_enqueue();
  Marks marks = WaitsInQueue(stream);
  std::ranges::move(ImplicitWaits(stream), std::back_inserter(marks));
  if (!marks.empty()) {
    Push(stream, [marks = std::move(marks)](Lock& held) { Await(held, marks); });
  }
  Push(stream, std::move(work));
  return kOk;
}

Code EnqueueWait(Lock& lock, const std::shared_ptr<Stream>& stream, Work work) {
  FAKE_GPU_TRY(Enqueue(lock, stream, std::move(work)));
  if (stream->capture == CaptureStatus::kNone) stream->last_wait = stream->enqueued;
  return kOk;
}

Code AwaitStream(Lock& lock, const std::shared_ptr<Stream>& stream) {
  FAKE_GPU_TRY(CheckNoCapture(*stream));
  Marks marks = stream == stream->context->default_stream ? ImplicitWaits(stream) : Marks();
  marks.emplace_back(stream, stream->enqueued);
  Await(lock, marks);
  return CheckContext(*stream->context);
}

void AwaitDefaultStreams(Lock& lock) {
  Marks marks;
  for (const auto& [handle, stream] : Gpu().streams) {
    if (stream->blocking) marks.emplace_back(stream, stream->enqueued);
  }
  Await(lock, marks);
}

void AwaitContext(Lock& lock, Context& context) {
  Marks marks;
  for (const auto& stream : context.streams) marks.emplace_back(stream, stream->enqueued);
  Await(lock, marks);
}

void Drain(Lock& lock, Context& context, Context& blocked) {
  const int blocks = Gpu().traits.waiting_blocks_enqueues ? 1 : 0;
  blocked.draining += blocks;
  AwaitContext(lock, context);
  blocked.draining -= blocks;
  Gpu().progress.notify_all();
}

Code StreamCreate(void** stream, bool non_blocking) {
  FAKE_GPU_LOCK();
  Context* context = nullptr;
  FAKE_GPU_TRY(CurrentContext(&context));
  const std::shared_ptr<Stream> added = AddStream(*context, !non_blocking);
  added->green = CurrentGreenContext();
  *stream = added.get();
  return kOk;
}

Code StreamDestroy(void* stream) {
  FAKE_GPU_LOCK();
  const auto found = Gpu().streams.find(stream);
  if (found == Gpu().streams.end()) return kInvalidHandle;
  RemoveStream(Gpu().destroyed_streams[stream] = found->second);
  return kOk;
}

Code StreamGetContext(void** context, void** green, void* stream) {
  FAKE_GPU_LOCK();
  std::shared_ptr<Stream> found;
  FAKE_GPU_TRY(FindStream(&found, stream));
  if (CheckNoImplicitCapture(*found) != kOk) {
    for (const auto& other : found->context->streams) {
      if (other->blocking && other->capture != CaptureStatus::kNone)
        other->capture = CaptureStatus::kInvalidated;
    }
    return kCaptureImplicit;
  }
  *context = found->context;
  *green = found->green;
  return kOk;
}

Code StreamGetId(uint64_t* id, void* stream) {
  FAKE_GPU_LOCK();
  std::shared_ptr<Stream> found;
  FAKE_GPU_TRY(FindStream(&found, stream));
  *id = found->id;
  return kOk;
}

Code StreamGetDevice(int* device, void* stream) {
  void* context = nullptr;
  void* green = nullptr;
  FAKE_GPU_TRY(StreamGetContext(&context, &green, stream));
  FAKE_GPU_LOCK();
  *device = static_cast<Context*>(context)->device;
  return kOk;
}

Code StreamQuery(void* stream) {
  FAKE_GPU_LOCK();
  std::shared_ptr<Stream> found;
  FAKE_GPU_TRY(FindStream(&found, stream));
  FAKE_GPU_TRY(CheckNoCapture(*found));
  const bool behind_others =
      found == found->context->default_stream && !ImplicitWaits(found).empty();
  return found->finished == found->enqueued && !behind_others ? kOk : kNotReady;
}

Code StreamSynchronize(void* stream) {
  FAKE_GPU_LOCK();
  std::shared_ptr<Stream> found;
  FAKE_GPU_TRY(FindStream(&found, stream));
  return AwaitStream(lock, found);
}

Code StreamCall(void* stream, void (*function)(void*), void* argument) {
  FAKE_GPU_LOCK();
  std::shared_ptr<Stream> found;
  FAKE_GPU_TRY(FindStream(&found, stream));
  return Enqueue(lock, found, [on = found.get(), function, argument](Lock& held) {
    if (on->abandoned()) return;
    held.unlock();
    SetInHostFunction(true);
    function(argument);
    SetInHostFunction(false);
    held.lock();
  });
}

}  // namespace peermap::fake_gpu
