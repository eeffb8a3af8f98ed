#include "tests/unit/fake_daemon.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include "common/base/status_testing.h"
#include "common/base/version.h"

namespace peermap::internal {
namespace {

constexpr Secret kKey{{1, 2}};
constexpr uint64_t kRealm = 7;

Credentials OwnCredentials() { return {.uid = getuid(), .pid = getpid()}; }

Hello HelloOf(ClientId client) {
  return {.min_version = kMinProtocolVersion,
          .max_version = kMaxProtocolVersion,
          .name = "peer",
          .client = client,
          .key = kKey};
}

Status Lost() { return Fail(Code::kUnavailable, "lost the daemon"); }

template <typename T>
Response Reply(Result<T> result) {
  return result.ok() ? Response{.body = std::move(*result)} : Response{.body = result.status()};
}

}  // namespace

std::unique_ptr<FakeConnection> FakeDaemon::Connect() {
  // The process's cache outlives a test, so no number is used twice.
  static ClientId last = 0;
  auto connection = std::make_unique<FakeConnection>(shared_from_this(), ++last);
  const std::scoped_lock lock(mutex_);
  ValueOf(registry_->Join(last, OwnCredentials(), HelloOf(0), kKey));
  connections_[last] = connection.get();
  connection->ShowFiles();
  return connection;
}

void FakeDaemon::SetPaused(bool paused) {
  const std::scoped_lock lock(mutex_);
  paused_ = paused;
  ServeWaiting();
}

void FakeDaemon::Restart() {
  const std::scoped_lock lock(mutex_);
  for (const Waiting& one : std::exchange(waiting_, {})) {
    one.call->response.body = Lost();
    one.call->done = true;
  }
  paused_ = false;
  auto next = std::make_unique<Registry>();
  for (const auto& [id, connection] : connections_) {
    next->Expect(registry_->clients().RecordOf(id));
    connection->ready_ = false;
    connection->notices_.clear();
    ++connection->losses_;
  }
  std::vector<EditionRecord> records;
  for (const EditionRecord* record : registry_->names().ListRecords().saved)
    records.push_back(*record);
  next->names().Restore({}, std::move(records), {});
  registry_ = std::move(next);
}

std::vector<ClientId> FakeDaemon::HoldersOf(ObjectId id) {
  const std::scoped_lock lock(mutex_);
  std::vector<ClientId> holders;
  for (const auto& [client, entry] : registry_->clients().all()) {
    if (entry.held.contains(id)) holders.push_back(client);
  }
  return holders;
}

void FakeDaemon::Interleave(std::function<void(Registry&, const Request&)> hook) {
  const std::scoped_lock lock(mutex_);
  hook_ = std::move(hook);
}

void FakeDaemon::ServeWaiting() {
  for (; !paused_ && !waiting_.empty(); waiting_.pop_front()) {
    Waiting& next = waiting_.front();
    next.call->response = Serve(next.from->client(), std::move(next.request));
    next.call->done = true;
  }
  for (Delivery& one : registry_->TakeNotices())
    connections_.at(one.to)->notices_.emplace_back(std::move(one.notice));
  for (NameDelivery& one : registry_->names().TakeNotices()) {
    connections_.at(OwnerOf(one.notice.stake))->notices_.emplace_back(std::move(one.notice));
  }
}

Response FakeDaemon::Serve(ClientId client, Request request) {
  Registry& registry = *registry_;
  if (hook_) hook_(registry, request);
  if (auto* batch = std::get_if<Register>(&request))
    return {.body = registry.Register(client, batch->objects, batch->withdrawn)};
  if (auto* acquire = std::get_if<Acquire>(&request))
    return Reply(registry.Acquire(client, acquire->keys));
  if (auto* reclaim = std::get_if<Reclaim>(&request))
    return {.body = registry.Reclaim(client, reclaim->objects)};
  if (auto* inquire = std::get_if<Inquire>(&request))
    return {.body = registry.Inquire(client, inquire->ids)};
  if (auto* named = std::get_if<NameRequest>(&request))
    return Reply(registry.names().Serve(client, *named));
  if (auto* restake = std::get_if<Restake>(&request))
    return {.body = registry.names().Restake(client, restake->stakes)};
  if (auto* withdraw = std::get_if<Withdraw>(&request)) registry.Withdraw(client, withdraw->ids);
  if (auto* release = std::get_if<Release>(&request)) registry.Release(client, release->ids);
  if (auto* watch = std::get_if<Watch>(&request)) registry.Watch(client, watch->clients);
  if (auto* drop = std::get_if<DropStake>(&request))
    registry.names().DropStake(client, drop->id, drop->untouched);
  if (auto* reader = std::get_if<ReaderState>(&request))
    registry.names().NoteReader(client, *reader);
  if (std::holds_alternative<Resumed>(request)) registry.Resumed(client);
  return {};
}

FakeConnection::FakeConnection(std::shared_ptr<FakeDaemon> daemon, ClientId client)
    : daemon_(std::move(daemon)) {
  welcome_ = {.client = client, .realm = kRealm};
  page_ = ValueOf(OwnPage::Create());
  const auto attached = std::make_shared<std::promise<void>>();
  thread_ = std::thread([this, attached, death = death_.get_future()] {
    page_->death_flags().AttachToThisThread();
    attached->set_value();
    death.wait();
  });
  attached->get_future().wait();
}

FakeConnection::~FakeConnection() { Die(true); }

void FakeConnection::Die(bool noticed) {
  if (thread_.joinable()) {
    death_.set_value();
    thread_.join();
  }
  const std::scoped_lock lock(daemon_->mutex_);
  ready_ = false;
  std::erase_if(daemon_->waiting_, [this](const auto& one) { return one.from == this; });
  if (!noticed || daemon_->connections_.erase(client()) == 0) return;
  daemon_->registry_->Leave(client());
  daemon_->ServeWaiting();
}

void FakeConnection::ShowFiles() {
  for (size_t i = 0; i < kClientFiles; ++i) {
    daemon_->registry_->SetFile(client(), static_cast<ClientFile>(i),
                                std::make_shared<Descriptor>(page_->descriptors()[i].Duplicate()));
  }
}

void FakeConnection::HandOutNotices() {
  const std::scoped_lock listening(listener_mutex_);
  std::unique_lock lock(daemon_->mutex_);
  const auto notices = std::exchange(notices_, {});
  lock.unlock();
  for (const auto& notice : notices)
    std::visit([this](const auto& one) { listener_->OnNotice(one); }, notice);
}

void FakeConnection::Tick() {
  HandOutNotices();
  const std::scoped_lock listening(listener_mutex_);
  listener_->OnTick();
}

void FakeConnection::Reconnect() {
  {
    const std::scoped_lock lock(daemon_->mutex_);
    ValueOf(daemon_->registry_->Resume(OwnCredentials(), HelloOf(client())));
    ShowFiles();
    ready_ = true;
  }
  const std::scoped_lock listening(listener_mutex_);
  listener_->OnResuming();
  for (const auto& call : std::exchange(declarations_, {}))
    EXPECT_TRUE(Ok(Wait(*call, Deadline::Never())));
  Send(Resumed{});
  listener_->OnResumed();
}

std::vector<Request> FakeConnection::Sent() {
  const std::scoped_lock lock(daemon_->mutex_);
  return sent_;
}

Status FakeConnection::AwaitReady(Deadline /*deadline*/) {
  const std::scoped_lock lock(daemon_->mutex_);
  return ready_ ? Status() : Lost();
}

void FakeConnection::SetListener(Listener* listener) {
  const std::scoped_lock listening(listener_mutex_);
  listener_ = listener;
}

std::shared_ptr<Call> FakeConnection::Start(const Request& request) {
  auto call = std::make_shared<Call>();
  const std::scoped_lock lock(daemon_->mutex_);
  if (!ready_) {
    call->response.body = Lost();
    call->done = true;
    return call;
  }
  sent_.push_back(request);
  call->serial = sent_.size();
  daemon_->waiting_.push_back({this, request, call});
  daemon_->ServeWaiting();
  return call;
}

bool FakeConnection::IsLatest(const Call& call) { return call.serial == Sent().size(); }

Status FakeConnection::Wait(const Call& call, Deadline /*deadline*/) {
  HandOutNotices();
  if (!call.done) return Fail(Code::kTimeout, "the daemon is paused");
  const auto* status = std::get_if<Status>(&call.response.body);
  return status != nullptr ? *status : Status();
}

Status FakeConnection::Put(std::span<const ObjectId> ids, std::span<const Descriptor> descriptors,
                           Deadline /*deadline*/) {
  const std::scoped_lock lock(daemon_->mutex_);
  if (!ready_) return Lost();
  for (size_t i = 0; i < ids.size(); ++i) {
    daemon_->registry_->Stage(client(), ids[i],
                              std::make_shared<Descriptor>(descriptors[i].Duplicate()));
  }
  return {};
}

Result<std::vector<Descriptor>> FakeConnection::Get(Frame::Op op, std::span<const uint64_t> keys,
                                                    Deadline /*deadline*/) {
  const std::scoped_lock lock(daemon_->mutex_);
  if (!ready_) return Lost();
  const Registry& registry = *daemon_->registry_;
  std::vector<Descriptor> descriptors;
  for (const uint64_t key : keys) {
    const SharedDescriptor found =
        op == Frame::Op::kGet
            ? registry.DescriptorOf(client(), key)
            : registry.FileOf(client(), key & kMaxClientId, static_cast<ClientFile>(key >> 32));
    descriptors.push_back(found ? found->Duplicate() : Descriptor());
  }
  return descriptors;
}

Status FakeConnection::AwaitNextTry(const Status& failure, int /*tries*/, Deadline deadline) {
  // Waiting for another client would be for ever, since only the test moves that client.
  if (AwaitReady(deadline).ok()) return {Code::kTimeout, failure.message()};
  if (!reconnecting_) return failure;
  Reconnect();
  return {};
}

}  // namespace peermap::internal
