#include "daemon/broker/broker.h"

#include <algorithm>
#include <thread>

#include "common/protocol/page.h"
#include "daemon/runtime/log.h"

namespace peermap::internal {

Broker::Broker(RuntimeFolder& folder, EventLoop& loop, const std::string& tenant,
               const Policy& policy, NameRecorder::Keep keep, std::function<void()> needs_repair)
    : folder_(folder),
      client_store_(folder.clients()),
      recorder_(folder, std::move(keep), std::move(needs_repair)),
      registry_(policy, &recorder_, tenant),
      liveness_(client_store_, loop, timers_, Locked(), *this),
      descriptors_(registry_, client_store_, liveness_, loop, Locked()),
      watchers_(registry_.changes()),
      past_opens_(timers_, Locked()) {
  timers_.Start();
}

Broker::RequestLock::RequestLock(Broker& broker) {
  ++broker.entering_;
  lock_ = std::unique_lock<std::mutex>(broker.mutex_);
  --broker.entering_;
  broker.registry_.SetTime(MonotonicNow());
}

void Broker::GiveWay() const {
  const Deadline limit = Deadline::In(std::chrono::milliseconds(1));
  while (entering_ != 0 && !limit.passed()) std::this_thread::yield();
}

RunLocked Broker::Locked() {
  return [this](const std::function<void()>& step) {
    const RequestLock lock(*this);
    step();
    Deliver();
  };
}

void Broker::Deliver() {
  // Store the changes before any client is told of them.
  recorder_.CatchUp(registry_.names());
  for (NameDelivery& delivery : registry_.names().TakeNotices()) {
    const auto stream = streams_.find(OwnerOf(delivery.notice.stake));
    if (stream == streams_.end()) continue;
    if (delivery.overflows) {
      Disconnect(stream->first);
    } else {
      stream->second->Send({.body = std::move(delivery.notice)}, std::move(delivery.charge));
    }
  }
  for (Delivery& delivery : registry_.TakeNotices()) {
    const auto stream = streams_.find(delivery.to);
    if (stream == streams_.end()) continue;
    stream->second->Send({.body = std::move(delivery.notice)}, std::move(delivery.charge));
  }
  watchers_.Tell();
  SetTimers();
}

void Broker::CallWhenIdle(Deadline::Duration time, std::function<void()> idle) {
  const MutexLock lock(mutex_);
  idle_time_ = time;
  idle_ = std::move(idle);
  SetTimers();
}

bool Broker::IsIdle() {
  const MutexLock lock(mutex_);
  return idle_at_ && idle_at_->passed();
}

void Broker::SetTimers() {
  if (const auto next = registry_.names().NextDueTime(); next && (!expiry_ || *next < *expiry_)) {
    expiry_ = next;
    timers_.PostAfter(Deadline::Duration(std::max<int64_t>(*next - MonotonicNow(), 0)), [=, this] {
      const MutexLock lock(mutex_);
      if (expiry_ != next) return;
      expiry_.reset();
      registry_.SetTime(MonotonicNow());
      Deliver();
    });
  }
  if (!registry_.empty()) {
    idle_at_.reset();
  } else if (idle_time_ && !idle_at_) {
    idle_at_ = Deadline::In(*idle_time_);
    timers_.PostAfter(*idle_time_, idle_);
  }
}

Result<Charge> Broker::Admit(const Credentials& caller, Resource resource) {
  Result<Charge> charge = quotas().Take(caller.uid, resource);
  if (!charge.ok()) LogRefusal(Describe(caller), "a call", charge.status());
  return charge;
}

void Broker::AdoptDescriptorConnection(Descriptor socket, const Credentials& credentials,
                                       ReceivedFrame first) {
  const RequestLock lock(*this);
  descriptors_.Adopt(std::move(socket), credentials.uid, std::move(first));
  Deliver();
}

void Broker::EndStream(SessionStream& stream) {
  const RequestLock lock(*this);
  const ClientId client = std::exchange(stream.client_, 0);
  if (client == 0) return;
  streams_.erase(client);
  if (liveness_.HasLifeLock(client)) {
    Disconnect(client);
  } else {
    OnDead(client, "closed its stream");
  }
  Deliver();
}

void Broker::HangUp(ClientId client) {
  if (const auto stream = streams_.extract(client)) {
    stream.mapped()->client_ = 0;
    stream.mapped()->Hangup();
  }
  descriptors_.Close(client);
}

void Broker::Disconnect(ClientId client) {
  HangUp(client);
  registry_.Disconnect(client);
  liveness_.OnDisconnected(client);
}

void Broker::OnDead(ClientId client, std::string_view why) {
  Log(Level::kDebug, "client ", Hex(client, 6), " ", why);
  HangUp(client);
  liveness_.Forget(client);
  revocations_.erase(client);
  recorder_.Forget(client);
  client_store_.Remove(client);
  past_opens_.Add(registry_.PageOf(client));
  registry_.Leave(client);
}

void Broker::AddWatcher(Watcher& watcher) {
  const MutexLock lock(mutex_);
  watchers_.Add(watcher);
}

void Broker::RemoveWatcher(Watcher& watcher) {
  const MutexLock lock(mutex_);
  watchers_.Remove(watcher);
}

OpenCounts Broker::CountOpens() {
  MutexLock lock(mutex_);
  OpenCounts sums = past_opens_.sums();
  std::set<SharedDescriptor> pages = past_opens_.unread_pages();
  for (const auto& [client, entry] : registry_.clients().all())
    pages.insert(registry_.PageOf(client));
  lock.unlock();

  pages.erase(nullptr);
  for (const SharedDescriptor& page : pages) {
    const OpenCounts counts = ReadOpenCounts(*page);
    sums.hits += counts.hits;
    sums.misses += counts.misses;
  }
  return sums;
}

}  // namespace peermap::internal
