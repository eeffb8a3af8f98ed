#include "client/connection/session.h"

#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <thread>

#include "client/backend/backend.h"
#include "client/transport/messages.h"
#include "common/base/version.h"
#include "common/os/process_facts.h"
#include "common/os/socket_path.h"

namespace peermap::internal {
namespace {

constexpr auto kSlice = std::chrono::milliseconds(20);
constexpr int kTries = 3;

// Repeats a step that times out, in slices short enough to notice a cancellation.
template <typename Step>
auto InSlices(const Session::GoOn& go_on, Step step) {
  while (true) {
    const Deadline slice = Deadline::In(kSlice);
    auto result = step(slice);
    if (result.status().code() != Code::kTimeout || !go_on()) return result;
    std::this_thread::sleep_for(slice.remaining());
  }
}

// A timeout that the daemon reports must not be mistaken for the end of a slice.
Status Final(const Status& status) {
  return status.code() == Code::kTimeout ? Status(Code::kUnavailable, status.message()) : status;
}

Result<Welcome> AwaitWelcome(GrpcStream& stream, Deadline deadline) {
  Status status = stream.Flush();
  std::vector<std::string> messages;
  while (messages.empty()) {
    PEERMAP_TRY(Final(status));
    if (!stream.socket().Await(POLLIN | (stream.wants_write() ? POLLOUT : 0), deadline)) {
      return Fail(Code::kTimeout, "the daemon has not answered");
    }
    status = stream.Read(&messages);
    if (status.ok()) status = stream.Flush();
  }
  PEERMAP_LET(const Response response, DecodeResponse(messages[0]));
  if (const auto* refusal = std::get_if<Status>(&response.body)) PEERMAP_TRY(Final(*refusal));
  const auto* welcome = std::get_if<Welcome>(&response.body);
  if (welcome == nullptr || welcome->client == 0 || welcome->client > kMaxClientId) {
    return Fail(Code::kUnavailable, "the daemon's first answer was no Welcome");
  }
  if (welcome->version < kMinProtocolVersion || welcome->version > kMaxProtocolVersion) {
    return Fail(Code::kUnsupported, "the daemon chose protocol version ", welcome->version,
                ", which this library does not speak");
  }
  return *welcome;
}

Status OpenLink(Session& session, const OwnPage& page, bool resuming, const Session::GoOn& go_on) {
  Frame first{.op = Frame::Op::kLink};
  first.Add(session.welcome.client);
  for (const uint64_t word : session.welcome.ticket.words) first.Add(word);
  const Descriptor pidfd = OpenPidfd(getpid());
  std::vector<int> descriptors;
  for (const Descriptor& file : page.descriptors()) descriptors.push_back(file.get());
  if (!pidfd && errno == EMFILE) return SystemFailure("cannot open a pidfd");
  if (pidfd) descriptors.push_back(pidfd.get());
  PEERMAP_TRY(session.link->Send(first, descriptors, Deadline::Never()));

  PEERMAP_LET(const ReceivedFrame answer,
              InSlices(go_on, [&](Deadline slice) { return session.link->Receive(slice); }));
  // A client that resumes gets a new lock only if the file of its old lock has been deleted.
  if (resuming && answer.descriptors.empty() && !answer.truncated) return {};
  if (answer.descriptors.empty()) return SystemFailure("cannot receive the life lock", EMFILE);
  PEERMAP_LET(session.life_lock, FileMapping::Map(answer.descriptors[0], 1, PROT_NONE));
  return {};
}

Status Shake(Session* session, const std::string& path, const OwnPage& page, const Welcome& earlier,
             const Session::GoOn& go_on) {
  const auto connect = [&](Deadline /*slice*/) { return ConnectSocket(path); };
  PEERMAP_LET(Descriptor socket, InSlices(go_on, connect));
  PEERMAP_LET(session->stream, GrpcStream::Open(std::move(socket), kSessionMethod));
  Hello hello{.min_version = kMinProtocolVersion,
              .max_version = kMaxProtocolVersion,
              .name = Printable(program_invocation_short_name),
              .own_pid = getpid(),
              .shm_id = SharedMemoryFolderId(),
              .client = earlier.client,
              .key = earlier.key};
  if (earlier.client == 0) hello.facts = std::make_shared<Facts>(OwnFacts());
  session->stream->Send(EncodeRequest(1, hello));
  const Result<Welcome> welcome =
      InSlices(go_on, [&](Deadline slice) { return AwaitWelcome(*session->stream, slice); });
  PEERMAP_TRY(welcome.status().While("cannot connect to ", Printable(path)));
  session->welcome = *welcome;

  PEERMAP_LET(socket, InSlices(go_on, connect));
  session->link = std::make_unique<DescriptorLink>(std::move(socket));
  return OpenLink(*session, page, earlier.client != 0, go_on)
      .While("cannot connect to ", Printable(path));
}

}  // namespace

Result<std::shared_ptr<Session>> Session::Open(const std::string& path, const OwnPage& page,
                                               const Welcome& earlier, const Session::GoOn& go_on) {
  for (int tries = 1;; ++tries) {
    auto session = std::make_shared<Session>();
    const Status status = Shake(session.get(), path, page, earlier, go_on);
    if (status.ok()) return session;
    // A daemon that leaves in the middle may have a successor on the same socket.
    const bool left = status.code() == Code::kUnavailable && session->stream &&
                      session->stream->socket().Await(POLLRDHUP, Deadline::In(kSlice));
    if (!left || tries == kTries || !go_on()) return status;
  }
}

}  // namespace peermap::internal
