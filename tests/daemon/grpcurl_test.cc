// The daemon is an ordinary gRPC server, which grpcurl can use through reflection alone.
#include <gtest/gtest.h>
#include <unistd.h>

#include "common/base/version.h"
#include "peermap.hpp"
#include "tests/daemon/caller.h"

namespace peermap::testing {
namespace {

class Grpcurl : public ::testing::Test {
 protected:
  ProgramResult Try(const std::vector<std::string>& words, const std::string& request = "") const {
    std::vector<std::string> command{GetEnv("PEERMAP_TEST_GRPCURL"), "-plaintext"};
    if (!request.empty()) command.insert(command.end(), {"-d", request});
    command.push_back("unix://" + daemon_.socket());
    command.insert(command.end(), words.begin(), words.end());
    return RunProgram(command);
  }

  std::string Output(const std::vector<std::string>& words, const std::string& request = "") const {
    const ProgramResult result = Try(words, request);
    EXPECT_EQ(result.exit_status, 0) << result.err;
    return result.out;
  }

  Daemon daemon_;
};

TEST_F(Grpcurl, ListsAndDescribes) {
  const std::string services = Output({"list"});
  EXPECT_TRUE(Contains(services, "peermap.v1.PeermapService\n")) << services;
  EXPECT_TRUE(Contains(services, "grpc.health.v1.Health\n")) << services;
  const std::string description = Output({"describe"});
  for (const char* method : {"rpc Session", "rpc Dump", "rpc GetInfo", "rpc Check"}) {
    EXPECT_TRUE(Contains(description, method)) << description;
  }
}

TEST_F(Grpcurl, ChecksHealth) {
  EXPECT_EQ(Json::Parse(Output({"grpc.health.v1.Health/Check"}))["status"].text(), "SERVING");
  const std::string named =
      Output({"grpc.health.v1.Health/Check"}, R"({"service": "peermap.v1.PeermapService"})");
  EXPECT_EQ(Json::Parse(named)["status"].text(), "SERVING");
}

TEST_F(Grpcurl, GetsInfo) {
  const Json info = Json::Parse(Output({"peermap.v1.PeermapService/GetInfo"}));
  EXPECT_EQ(info["version"].text(), internal::kVersion);
  EXPECT_EQ(info["max_protocol_version"].integer(), internal::kMaxProtocolVersion);
  EXPECT_EQ(info["pid"].integer(), daemon_.pid());
}

TEST_F(Grpcurl, Dumps) {
  const std::string dump = "peermap.v1.PeermapService/Dump";
  const Client client = Client::Connect({.socket = daemon_.socket()});
  const Buffer buffer = Buffer::Alloc(8192, {PEERMAP_BACKEND_HOST, 0});
  client.Export(buffer);
  const Json object = Json::Parse(Output({dump}, R"({"device": "host"})"))["objects"][0];
  EXPECT_EQ(object["kind"].text(), "KIND_HOST");
  EXPECT_EQ(object["size"].text(), "8192");
  EXPECT_EQ(object["owner"]["pid"].integer(), getpid());

  const std::string refusal = Try({dump}, R"({"device": "tpu"})").err;
  EXPECT_TRUE(Contains(refusal, "InvalidArgument") && Contains(refusal, "no device")) << refusal;
}

}  // namespace
}  // namespace peermap::testing
