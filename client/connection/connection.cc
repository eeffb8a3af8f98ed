#include "client/connection/connection.h"

#include <poll.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "client/connection/process.h"
#include "client/connection/session.h"
#include "client/transport/messages.h"

namespace peermap::internal {
namespace {

using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""us;

// Most answers come sooner than this, and going to sleep would add a third to their time.
constexpr Deadline::Duration kSpin = 200us;
// Descriptors are fetched only from a daemon that has just answered, so even a poll waits for them.
constexpr Deadline::Duration kLeastDescriptorWait = 50ms;

Status NoAnswer() {
  return Fail(Code::kTimeout, "the daemon has not answered in time; is it paused or overloaded?");
}

// An answer that nobody reads pins the memory of its descriptors.
void DiscardAnswerLater(const std::weak_ptr<Session>& weak) {
  Background().PostAfter(kLeastDescriptorWait, [weak] {
    const auto session = weak.lock();
    if (!session) return;
    const auto turn = session->link_lock.Take(Deadline::In({}));
    if (!turn.ok() ||
        (session->link->awaits_answer() &&
         session->link->Receive(Deadline::In({})).status().code() == Code::kTimeout)) {
      DiscardAnswerLater(weak);
    }
  });
}

}  // namespace

Result<std::unique_ptr<Connection>> Connection::Open(std::string path) {
  std::unique_ptr<Connection> connection(new Connection(std::move(path)));
  PEERMAP_LET(connection->page_, OwnPage::Create());
  connection->epoll_ = Descriptor::From([] { return epoll_create1(EPOLL_CLOEXEC); });
  if (connection->epoll_) {
    connection->wake_ = Descriptor::From([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); });
  }
  epoll_event event{.events = EPOLLIN};
  if (!connection->wake_ ||
      epoll_ctl(connection->epoll_.get(), EPOLL_CTL_ADD, connection->wake_.get(), &event) != 0) {
    return SystemFailure("cannot connect");
  }
  connection->thread_ = StartThread("peermap-io", [self = connection.get()] { self->Run(); });
  return connection;
}

Connection::~Connection() {
  if (!thread_.joinable()) return;
  // If it does not get through, the daemon sees the life lock go.
  Send(Goodbye{});
  stopping_ = true;
  eventfd_write(wake_.get(), 1);
  thread_.join();
}

void Connection::Run() {
  page_->TieToThisThread();
  Result<std::shared_ptr<Session>> opened = Session::Open(path_, page_->descriptor(), stopping_);
  Lock lock(mutex_);
  if (!opened.ok()) {
    failure_ = opened.status();
    lost_ = true;
    changed_.notify_all();
    return;
  }
  session_ = std::move(*opened);
  welcome_ = session_->welcome;
  life_lock_ = std::move(session_->life_lock);
  interest_ = EPOLLIN;
  epoll_event event{.events = interest_};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, session_->stream->socket().get(), &event) != 0) {
    Lose(SystemFailure("cannot watch the socket"));
  }
  changed_.notify_all();
  // The thread stays even without a daemon, since its end tells importers that the client is gone.
  while (!stopping_) Serve(lock);
}

void Connection::Serve(Lock& lock) {
  lock.unlock();
  std::array<epoll_event, 2> events{};
  epoll_wait(epoll_.get(), events.data(), events.size(), -1);
  lock.lock();
  if (session_ && !has_leader_) Pump(lock);
  if (session_ && session_->stream->wants_write()) {
    if (const Status flushed = session_->stream->Flush(); !flushed.ok()) Lose(flushed);
  }
  UpdateInterest();
}

Status Connection::AwaitReady(Deadline deadline) {
  Lock lock(mutex_);
  if (deadline.Await(changed_, lock, [this] { return session_ || lost_; })) return failure_;
  return NoAnswer().While("cannot connect to ", Printable(path_));
}

void Connection::SetListener(Listener listener) {
  const std::scoped_lock lock(listener_mutex_);
  listener_ = std::move(listener);
}

std::shared_ptr<Call> Connection::Start(const Request& request) {
  auto call = std::make_shared<Call>();
  const Lock lock(mutex_);
  if (!session_) {
    call->response.body = failure_;
    call->done = true;
    return call;
  }
  call->serial = ++last_serial_;
  calls_.emplace(call->serial, call);
  Enqueue(call->serial, request);
  return call;
}

bool Connection::IsLatest(const Call& call) {
  const Lock lock(mutex_);
  return call.serial == last_serial_;
}

void Connection::Send(const Request& request) {
  const Lock lock(mutex_);
  if (session_) Enqueue(++last_serial_, request);
}

void Connection::Enqueue(uint64_t serial, const Request& request) {
  session_->stream->Send(EncodeRequest(serial, request));
  if (const Status flushed = session_->stream->Flush(); !flushed.ok()) Lose(flushed);
  UpdateInterest();
}

Status Connection::Wait(const Call& call, Deadline deadline) {
  Lock lock(mutex_);
  while (!call.done) {
    if (!deadline.Await(changed_, lock, [&] { return call.done || !has_leader_; })) break;
    if (!call.done) Lead(lock, call, deadline);
    if (deadline.passed()) break;
  }
  if (!call.done) return NoAnswer();
  const auto* status = std::get_if<Status>(&call.response.body);
  return status != nullptr ? *status : Status();
}

void Connection::Lead(Lock& lock, const Call& call, Deadline deadline) {
  const std::shared_ptr<Session> session = session_;
  has_leader_ = true;
  UpdateInterest();
  const Deadline spin = std::min(deadline, Deadline::In(kSpin));
  do {
    lock.unlock();
    const Descriptor& socket = session->stream->socket();
    bool readable = false;
    while (!readable && !spin.passed()) {
      sched_yield();
      readable = socket.Await(POLLIN, Deadline::In({}));
    }
    readable = readable || socket.Await(POLLIN, deadline);
    lock.lock();
    if (readable && session_ == session) Pump(lock);
  } while (!call.done && !deadline.passed());
  has_leader_ = false;
  UpdateInterest();
  changed_.notify_all();
}

void Connection::Pump(Lock& lock) {
  std::vector<std::string> messages;
  Status status = session_->stream->Read(&messages);
  std::vector<Notice> notices;
  for (const std::string& message : messages) {
    Result<Response> response = DecodeResponse(message);
    if (!response.ok()) {
      status = response.status();
      break;
    }
    if (auto* notice = std::get_if<Notice>(&response->body)) {
      notices.push_back(std::move(*notice));
    } else if (const auto call = calls_.extract(response->serial)) {
      ++round_trips_;
      call.mapped()->response = std::move(*response);
      call.mapped()->done = true;
      changed_.notify_all();
    }
  }
  if (!status.ok()) Lose(status);
  UpdateInterest();
  if (notices.empty()) return;
  lock.unlock();
  {
    const std::scoped_lock listening(listener_mutex_);
    for (const Notice& notice : notices) {
      if (listener_) listener_(notice);
    }
  }
  lock.lock();
}

void Connection::Lose(const Status& why) {
  failure_ = why.While("lost the daemon on ", Printable(path_));
  lost_ = true;
  const int socket = session_->stream->socket().get();
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, socket, nullptr);
  // Wakes the leader.
  shutdown(socket, SHUT_RDWR);
  session_ = nullptr;
  for (const auto& [serial, call] : std::exchange(calls_, {})) {
    call->response.body = failure_;
    call->done = true;
  }
  changed_.notify_all();
}

void Connection::UpdateInterest() {
  if (!session_) return;
  const uint32_t interest = (has_leader_ ? 0U : uint32_t{EPOLLIN}) |
                            (session_->stream->wants_write() ? uint32_t{EPOLLOUT} : 0U);
  if (std::exchange(interest_, interest) == interest) return;
  epoll_event event{.events = interest};
  epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, session_->stream->socket().get(), &event);
}

Result<std::shared_ptr<Session>> Connection::CurrentSession() {
  const Lock lock(mutex_);
  if (!session_) return failure_;
  return session_;
}

Status Connection::Put(std::span<const ObjectId> ids, std::span<const Descriptor> descriptors,
                       Deadline deadline) {
  Frame frame{.op = Frame::Op::kPut};
  for (const ObjectId id : ids) frame.Add(id);
  std::vector<int> numbers;
  for (const Descriptor& descriptor : descriptors) numbers.push_back(descriptor.get());
  PEERMAP_LET(const auto session, CurrentSession());
  PEERMAP_LET(const auto turn, session->link_lock.Take(deadline));
  PEERMAP_TRY(session->link->Send(frame, numbers, deadline));
  ++descriptor_exchanges_;
  return {};
}

Result<std::vector<Descriptor>> Connection::Get(Frame::Op op, std::span<const uint64_t> keys,
                                                Deadline deadline) {
  deadline = std::max(deadline, Deadline::In(kLeastDescriptorWait));
  Frame frame{.op = op};
  for (const uint64_t key : keys) frame.Add(key);
  PEERMAP_LET(const auto session, CurrentSession());
  PEERMAP_LET(const auto turn, session->link_lock.Take(deadline));
  PEERMAP_TRY(session->link->Send(frame, {}, deadline));
  ++descriptor_exchanges_;
  Result<ReceivedFrame> answer = session->link->Receive(deadline);
  if (answer.status().code() == Code::kTimeout) DiscardAnswerLater(session);
  PEERMAP_TRY(answer.status());
  if (answer->descriptors.size() != answer->frame.count) {
    return SystemFailure("cannot receive descriptors", EMFILE);
  }
  // The answer keeps the order of the keys.
  std::vector<Descriptor> descriptors(keys.size());
  for (size_t i = 0, next = 0; i < keys.size() && next < answer->frame.count; ++i) {
    if (answer->frame.keys[next] == keys[i])
      descriptors[i] = std::move(answer->descriptors[next++]);
  }
  return descriptors;
}

}  // namespace peermap::internal
