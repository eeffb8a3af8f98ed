// The requests of the Session stream, and revocations.
#include "common/os/process_facts.h"
#include "common/os/random.h"
#include "daemon/broker/broker.h"
#include "daemon/runtime/headroom.h"
#include "daemon/runtime/log.h"

namespace peermap::internal {
namespace {

constexpr int kNumberTries = 1000;

template <typename T>
Response Reply(Result<T> result) {
  if (result.ok()) return {.body = std::move(*result)};
  return {.body = result.status()};
}

// What a request asks for, kept for the log in case it is refused.
struct Subject {
  static Subject Of(const Request& request) {
    Subject subject;
    if (const auto* batch = std::get_if<Register>(&request)) {
      subject.what = "an export";
      for (const Object& object : batch->objects) {
        if (IsAllocation(object.kind)) subject.bytes += object.size;
      }
    } else if (std::holds_alternative<Acquire>(request)) {
      subject.what = "an open";
    } else if (const auto* named = std::get_if<NameRequest>(&request)) {
      if (const auto* publish = std::get_if<Publish>(named)) {
        subject = {"a publish", publish->name};
        for (const Publish::Range& range : publish->ranges) subject.bytes += range.length;
      }
      if (const auto* commit = std::get_if<Commit>(named)) subject = {"a commit", commit->name};
      if (const auto* stake = std::get_if<Stake>(named)) subject = {"a use", stake->name.text};
    }
    return subject;
  }

  // Whether serving the request can take much memory. Requests that release memory are always
  // served.
  bool grows() const { return what != nullptr; }

  std::string Text() const {
    std::string text = grows() ? what : "a request";
    if (!name.empty()) text += " of " + Describe(Name{.text = name.substr(0, kMaxNameTextBytes)});
    return bytes != 0 ? Concat(text, " (", HumanSize(bytes), ")") : text;
  }

  const char* what = nullptr;
  std::string name;
  uint64_t bytes = 0;
};

// Replaces the process's claims with the kernel's word, where there is one.
void VerifyFacts(const Credentials& caller, Hello* hello) {
  Facts facts = hello->facts && hello->client == 0 ? *hello->facts : Facts();
  facts.Correct(FactsOfCgroups(ReadProcFile(caller.pid, "cgroup")));
  hello->facts = std::make_shared<Facts>(std::move(facts));
}

}  // namespace

void Broker::Handle(SessionStream& stream, uint64_t serial, Request request) {
  const Subject subject = Subject::Of(request);
  auto* hello = std::get_if<Hello>(&request);
  if (hello != nullptr) VerifyFacts(stream.credentials_, hello);
  const RequestLock lock(*this);
  const ClientId client = stream.client_;
  std::optional<Response> response;
  if ((hello != nullptr) != (client == 0)) {
    response = {.body = Fail(Code::kInvalidArgument, "a stream starts with one Hello")};
  } else if (hello != nullptr) {
    response = Greet(stream, *hello);
  } else if (Status room = subject.grows() ? CheckMemoryHeadroom() : Status(); !room.ok()) {
    registry_.names().StageMetadata(client, {});
    response = {.body = std::move(room)};
  } else {
    response = Serve(client, std::move(request));
  }
  if (const auto* status = response ? std::get_if<Status>(&response->body) : nullptr;
      status != nullptr && !status->ok()) {
    const ClientEntry* entry = registry_.clients().Find(client);
    LogRefusal(entry != nullptr ? Describe(*entry->process) : Describe(stream.credentials_),
               subject.Text(), *status);
  }
  // Send the notices first, so that a reply also means that the request's notices have been queued.
  Deliver();
  if (!response) return;
  response->serial = serial;
  stream.Send(std::move(*response), {});
}

Response Broker::Greet(SessionStream& stream, const Hello& hello) {
  const Credentials& credentials = stream.credentials_;
  Result<Welcome> welcome =
      hello.client == 0 ? Join(credentials, hello) : Resume(credentials, hello);
  if (!welcome.ok()) return {.body = welcome.status()};

  const ClientId client = welcome->client;
  HangUp(client);
  welcome->realm = folder_.realm();
  welcome->ticket = descriptors_.Invite(client, credentials.uid);
  liveness_.OnConnected(client);
  streams_[client] = &stream;
  stream.client_ = client;
  Log(Level::kDebug, "client ", Hex(client, 6), hello.client == 0 ? " joined" : " is back", ": ",
      Describe(*registry_.clients().at(client).process));
  return {.body = *welcome};
}

Result<Welcome> Broker::Join(const Credentials& credentials, const Hello& hello) {
  PEERMAP_TRY(CheckMemoryHeadroom());
  Welcome welcome{.key = Random<Secret>()};
  // The number is random, so that an importer is unlikely to see ids that collide with those from
  // other daemons or dead clients.
  for (int tries = 0; welcome.client == 0 || registry_.InUse(welcome.client); ++tries) {
    if (tries == kNumberTries) return Fail(Code::kExhausted, "the daemon is out of client numbers");
    welcome.client = Random<ClientId>() & kMaxClientId;
  }
  PEERMAP_LET(welcome.version, registry_.Join(welcome.client, credentials, hello, welcome.key));
  if (Status stored = client_store_.Write(registry_.clients().RecordOf(welcome.client));
      !stored.ok()) {
    registry_.Leave(welcome.client);
    return stored;
  }
  return welcome;
}

Result<Welcome> Broker::Resume(const Credentials& credentials, const Hello& hello) {
  PEERMAP_LET(const uint32_t version, registry_.Resume(credentials, hello));
  return Welcome{.version = version, .client = hello.client, .key = hello.key};
}

std::optional<Response> Broker::Serve(ClientId client, Request request) {
  if (const auto* acquire = std::get_if<Acquire>(&request)) {
    return Reply(registry_.Acquire(client, acquire->keys));
  }
  if (auto* batch = std::get_if<Register>(&request)) {
    // The client does not wait for the answer to its last Put, so that frame may still be unread.
    descriptors_.Serve(client);
    return Response{.body =
                        registry_.Register(client, std::move(batch->objects), batch->withdrawn)};
  }
  if (const auto* reclaim = std::get_if<Reclaim>(&request)) {
    return Response{.body = registry_.Reclaim(client, reclaim->objects)};
  }
  if (const auto* inquire = std::get_if<Inquire>(&request)) {
    return Response{.body = registry_.Inquire(client, inquire->ids)};
  }
  if (const auto* find = std::get_if<Find>(&request)) {
    return Reply(registry_.Find(client, find->rendezvous));
  }
  if (auto* about_names = std::get_if<NameRequest>(&request)) {
    return Reply(ServeNames(client, std::move(*about_names)));
  }
  if (const auto* restake = std::get_if<Restake>(&request)) {
    return Response{.body = registry_.names().Restake(client, restake->stakes)};
  }
  if (const auto* withdraw = std::get_if<Withdraw>(&request)) {
    descriptors_.Serve(client);
    registry_.Withdraw(client, withdraw->ids);
  } else if (const auto* release = std::get_if<Release>(&request)) {
    registry_.Release(client, release->ids);
  } else if (const auto* watch = std::get_if<Watch>(&request)) {
    registry_.Watch(client, watch->clients);
  } else if (const auto* piece = std::get_if<PutMetadata>(&request)) {
    // If this piece is dropped, the request that needs the metadata fails later.
    registry_.names().StageMetadata(client, *piece, CheckMemoryHeadroom());
  } else if (const auto* drop = std::get_if<DropStake>(&request)) {
    // An unread frame may carry descriptors that only this client still had.
    descriptors_.Serve(client);
    registry_.names().DropStake(client, drop->id, drop->untouched);
  } else if (const auto* reader = std::get_if<ReaderState>(&request)) {
    registry_.names().NoteReader(client, *reader);
  } else if (auto* all = std::get_if<Policies>(&request)) {
    registry_.SetPolicies(client, std::move(all->policies));
  } else if (std::holds_alternative<Resumed>(request)) {
    registry_.Resumed(client);
  } else if (std::holds_alternative<Goodbye>(request)) {
    OnDead(client, "said goodbye");
  } else {
    return Response{};
  }
  return std::nullopt;
}

Result<Named> Broker::ServeNames(ClientId client, NameRequest request) {
  if (auto again = recorder_.AnswerAgain(*registry_.clients().at(client).process, request)) {
    registry_.names().StageMetadata(client, {});
    return std::move(*again);
  }
  return registry_.names().Serve(client, std::move(request));
}

Result<std::vector<Process>> Broker::Revoke(const Credentials& caller, ObjectId id) {
  const RequestLock lock(*this);
  const ClientId owner = OwnerOf(id);
  const size_t earlier = registry_.CountRevoked(owner);
  const uint64_t size = registry_.SizeOf(id);
  PEERMAP_LET(auto holders, registry_.Revoke(caller, id));
  Log(Level::kInfo, Describe(caller), " revoked object ", Hex(id, 16), " (", HumanSize(size), ")");

  Status recorded;
  if (registry_.CountRevoked(owner) != earlier) {
    std::vector<Charge>& lines = revocations_[owner];
    if (earlier == 0) lines.clear();
    lines.push_back(
        quotas().Use(registry_.clients().at(owner).process->uid, Resource::kObjects, 1));
    recorded = client_store_.RecordRevoked(id, earlier == 0);
  }
  Deliver();
  PEERMAP_TRY(recorded);
  return holders;
}

}  // namespace peermap::internal
