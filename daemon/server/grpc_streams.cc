#include "daemon/server/grpc_streams.h"

#include <deque>
#include <mutex>

#include "common/os/mutex.h"
#include "daemon/broker/change_queue.h"
#include "daemon/reports/dump.h"
#include "daemon/server/wire.h"

namespace peermap::internal {
namespace {

// Ends a call at once.
template <typename Reactor>
class Refusal final : public Reactor {
 public:
  explicit Refusal(const Status& why) { this->Finish(ToGrpc(why)); }
  void OnDone() override { delete this; }
};

class SessionReactor final
    : public grpc::ServerBidiReactor<v1::SessionRequest, v1::SessionResponse>,
      public SessionStream {
 public:
  SessionReactor(Broker& broker, const Credentials& credentials)
      : SessionStream(credentials), broker_(broker) {
    StartRead(&request_);
  }

  void Send(Response response, Charge charge) override {
    MutexLock lock(mutex_);
    if (ending_) return;
    unsent_.emplace_back(std::move(response), std::move(charge));
    Advance(lock);
  }

  void Hangup() override {
    MutexLock lock(mutex_);
    ending_ = true;
    Advance(lock);
  }

 private:
  void OnReadDone(bool ok) override {
    if (!ok) {
      broker_.EndStream(*this);
      Hangup();
      return;
    }
    if (Result<Request> request = FromWire(request_); request.ok()) {
      broker_.Handle(*this, request_.serial(), std::move(*request));
    } else {
      Send({.serial = request_.serial(), .body = request.status()}, {});
    }
    // Clear() would not free the message's memory.
    v1::SessionRequest().Swap(&request_);
    MutexLock lock(mutex_);
    reading_ = false;
    Advance(lock);
  }

  void OnWriteDone(bool ok) override {
    MutexLock lock(mutex_);
    writing_ = false;
    being_written_ = {};
    // The response may have megabytes of metadata.
    if (response_.has_named()) response_.clear_named();
    if (!ok) {
      ending_ = true;
      unsent_.clear();
    }
    Advance(lock);
  }

  void OnDone() override {
    broker_.EndStream(*this);
    delete this;
  }

  // Starts the next write and read, where possible. gRPC runs no reaction from inside these calls,
  // so the lock can stay held, which keeps another thread's Finish from racing with them. This may
  // release `lock` and finish the call, which deletes the reactor, so the caller must do nothing
  // afterwards.
  void Advance(std::unique_lock<std::mutex>& lock) PEERMAP_REQUIRES(mutex_) {
    if (finished_) return;
    if (!writing_ && !unsent_.empty()) {
      writing_ = true;
      ToWire(unsent_.front().first, &response_);
      being_written_ = std::move(unsent_.front().second);
      unsent_.pop_front();
      StartWrite(&response_);
    }
    if (!reading_ && !ending_ && unsent_.size() < kMaxUnsent) {
      reading_ = true;
      StartRead(&request_);
    }
    if (ending_ && !writing_) {
      finished_ = true;
      lock.unlock();
      Finish(grpc::Status::OK);
    }
  }

  Broker& broker_;
  v1::SessionRequest request_;
  Mutex mutex_;
  v1::SessionResponse response_ PEERMAP_GUARDED_BY(mutex_);
  std::deque<std::pair<Response, Charge>> unsent_ PEERMAP_GUARDED_BY(mutex_);
  Charge being_written_ PEERMAP_GUARDED_BY(mutex_);
  bool reading_ PEERMAP_GUARDED_BY(mutex_) = true;
  bool writing_ PEERMAP_GUARDED_BY(mutex_) = false;
  bool ending_ PEERMAP_GUARDED_BY(mutex_) = false;
  bool finished_ PEERMAP_GUARDED_BY(mutex_) = false;
};

class DumpReactor final : public grpc::ServerWriteReactor<v1::DumpResponse> {
 public:
  DumpReactor(const std::vector<Sight>& sights, const Filter& filter) {
    for (const Sight& sight : sights) dumps_.emplace_back(sight, filter);
    OnWriteDone(true);
  }

 private:
  void OnWriteDone(bool ok) override {
    for (; ok && !dumps_.empty(); dumps_.pop_front()) {
      if (const auto piece = dumps_.front().Next()) {
        ToWire(*piece, &response_);
        return StartWrite(&response_);
      }
    }
    Finish(grpc::Status::OK);
  }

  void OnDone() override { delete this; }

  std::deque<Dump> dumps_;
  v1::DumpResponse response_;
};

class WatchReactor final : public grpc::ServerWriteReactor<v1::WatchChangesResponse>,
                           public Watcher {
 public:
  // Only an admin has several sights, so the first decides what the watch shows.
  WatchReactor(std::vector<Sight> sights, Charge charge, Filter filter)
      : sights_(std::move(sights)),
        charge_(std::move(charge)),
        queue_(sights_[0].viewer.uid, sights_[0].broker->IsAdmin(sights_[0].viewer),
               std::move(filter)) {
    for (const Sight& sight : sights_) sight.broker->AddWatcher(*this);
    StartWrite(&response_);
  }

  void Tell(const std::vector<std::shared_ptr<const Change>>& changes) override {
    MutexLock lock(mutex_);
    queue_.Add(changes);
    Advance(lock);
  }

 private:
  void OnWriteDone(bool ok) override {
    MutexLock lock(mutex_);
    writing_ = false;
    ending_ |= !ok;
    Advance(lock);
  }

  void OnCancel() override {
    MutexLock lock(mutex_);
    ending_ = true;
    Advance(lock);
  }

  void OnDone() override {
    for (const Sight& sight : sights_) sight.broker->RemoveWatcher(*this);
    delete this;
  }

  // Starts the next write, if possible. This may release `lock` and finish the call, which deletes
  // the reactor, so the caller must do nothing afterwards.
  void Advance(std::unique_lock<std::mutex>& lock) PEERMAP_REQUIRES(mutex_) {
    if (finished_ || writing_) return;
    if (ending_) {
      finished_ = true;
      lock.unlock();
      Finish(grpc::Status::OK);
    } else if (!queue_.empty()) {
      writing_ = true;
      ToWire(queue_.Take(), &response_);
      StartWrite(&response_);
    }
  }

  const std::vector<Sight> sights_;
  Charge charge_;
  Mutex mutex_;
  ChangeQueue queue_ PEERMAP_GUARDED_BY(mutex_);
  v1::WatchChangesResponse response_ PEERMAP_GUARDED_BY(mutex_);
  // Initially true, because the constructor writes an empty first response.
  bool writing_ PEERMAP_GUARDED_BY(mutex_) = true;
  bool ending_ PEERMAP_GUARDED_BY(mutex_) = false;
  bool finished_ PEERMAP_GUARDED_BY(mutex_) = false;
};

}  // namespace

grpc::Status ToGrpc(const Status& status) {
  switch (status.code()) {
    case Code::kOk:
      return grpc::Status::OK;
    case Code::kInvalidArgument:
      return {grpc::StatusCode::INVALID_ARGUMENT, status.message()};
    case Code::kStale:
      return {grpc::StatusCode::NOT_FOUND, status.message()};
    case Code::kDenied:
      return {grpc::StatusCode::PERMISSION_DENIED, status.message()};
    case Code::kUnsupported:
      return {grpc::StatusCode::UNIMPLEMENTED, status.message()};
    case Code::kExhausted:
      return {grpc::StatusCode::RESOURCE_EXHAUSTED, status.message()};
    default:
      return {grpc::StatusCode::INTERNAL, status.message()};
  }
}

grpc::ServerBidiReactor<v1::SessionRequest, v1::SessionResponse>* StartSession(
    const Reached& sights) {
  using Refused = Refusal<grpc::ServerBidiReactor<v1::SessionRequest, v1::SessionResponse>>;
  if (!sights.ok()) return new Refused(sights.status());
  if (sights->size() > 1)
    return new Refused(Fail(Code::kInvalidArgument, "a session is with one tenant"));
  return new SessionReactor(*sights->front().broker, sights->front().viewer);
}

grpc::ServerWriteReactor<v1::DumpResponse>* StartDump(const Reached& sights,
                                                      const v1::DumpRequest& request) {
  std::vector<Kind> kinds;
  for (const int kind : request.kinds()) kinds.push_back(FromNumber(kind, Kind::kEvent));
  const Result<Filter> filter = FilterOf(request, request.id(), std::move(kinds));
  for (const Status& status : {sights.status(), filter.status()}) {
    if (!status.ok()) return new Refusal<grpc::ServerWriteReactor<v1::DumpResponse>>(status);
  }
  return new DumpReactor(*sights, *filter);
}

grpc::ServerWriteReactor<v1::WatchChangesResponse>* StartWatch(
    const Reached& sights, Result<Charge> charge, const v1::WatchChangesRequest& request) {
  const Result<Filter> filter = FilterOf(request);
  for (const Status& status : {sights.status(), filter.status(), charge.status()}) {
    if (!status.ok())
      return new Refusal<grpc::ServerWriteReactor<v1::WatchChangesResponse>>(status);
  }
  return new WatchReactor(*sights, std::move(*charge), *filter);
}

}  // namespace peermap::internal
