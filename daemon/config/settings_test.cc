#include "daemon/config/settings.h"

#include <gtest/gtest.h>

#include "common/base/status_testing.h"
#include "daemon/config/config_file.h"

namespace peermap::internal {
namespace {

using std::string_view_literals::operator""sv;

Result<Settings> Read(std::string_view text, size_t descriptors = 1 << 20) {
  PEERMAP_LET(const auto assignments, ParseConfig("f", text));
  return MakeSettings(assignments, descriptors);
}

// Format 1, which every later release must read as this one does.
constexpr std::string_view kEverything = R"(format = 1
socket = /run/peermap/peermap.sock
log-level = warn
idle-exit = 90s
keeper = off
keep-after-stop = forever
outlast-step = off
instance = "node #1"
metrics-listen = 127.0.0.1:9464
admin-users = 0, 1000
admin-groups = 7
max-connections-per-user = 1
max-objects-per-user = 2
max-holds-per-user = 3
max-descriptors-per-user = 4
max-notices-per-user = 5
max-reports-per-user = 6
max-persistent-bytes-per-user = 4GiB
max-persistent-host-bytes-per-user = 2GiB
max-metadata-bytes-per-user = 1000
max-persistent-bytes-per-tenant = 8GiB
max-persistent-bytes-per-gpu = none
max-name-idle-time = never
max-name-lifetime = 3600s

[tenant team-a]
socket = /run/a#1/peermap.sock
admin-users = none
admin-groups = 8
max-connections-per-user = 1
max-objects-per-user = 20
max-holds-per-user = 3
max-descriptors-per-user = 4
max-notices-per-user = 5
max-reports-per-user = 6
max-persistent-bytes-per-user = 1536MiB
max-persistent-host-bytes-per-user = 1GiB
max-metadata-bytes-per-user = 1000
max-connections-per-tenant = 2
max-objects-per-tenant = 40
max-holds-per-tenant = none
max-descriptors-per-tenant = 4
max-notices-per-tenant = 5
max-reports-per-tenant = 6
max-persistent-bytes-per-tenant = 3GiB
max-persistent-host-bytes-per-tenant = 1GiB
max-metadata-bytes-per-tenant = 1000
max-persistent-bytes-per-gpu = 1GiB
max-name-idle-time = 600s
max-name-lifetime = never
)";

TEST(Settings, ReadBackAsTheyAreShown) {
  const Settings settings = ValueOf(Read(kEverything));
  EXPECT_EQ(settings.idle_exit, std::chrono::seconds(90));
  EXPECT_EQ(settings.instance, "node #1");
  EXPECT_EQ(settings.tenants[0].policy.limits.persistent_bytes, 4ULL << 30);
  EXPECT_EQ(settings.tenants[1].policy.admins, Access{.groups = {8}});
  EXPECT_EQ(ConfigText(settings), kEverything);
}

TEST(Settings, AreTheSameHoweverTheyAreTypedAndSaved) {
  const std::string plain = ConfigText(ValueOf(
      Read("idle-exit = 90s\nmax-persistent-bytes-per-user = 4G\n[tenant a]\nsocket = /a\n")));
  for (
      const char* text :
      {"\ufeffidle-exit = 90s\r\nmax-persistent-bytes-per-user = 4GiB\r\n[tenant a]\r\nsocket = /a",
       "# = [\n\n ; too\n\tidle-exit=1m 30s\t# why\r  max-persistent-bytes-per-user\u00a0=  4 gb  "
       "\r"
       "  [ tenant  a ] # ours\n\n\nsocket = /a ; there\n\n",
       "IDLE_EXIT = \"90\" # why\nMax_Persistent_Bytes_Per_User = '4096 M'\n[Tenant "
       "\"a\"]\nsocket='/a'",
       "idle-exit = 1.5 minutes\nmax-persistent-bytes-per-user = 4Gi\n[tenant.a]\nsocket = /a\n"}) {
    EXPECT_EQ(ConfigText(ValueOf(Read(text))), plain) << text;
  }
}

TEST(Settings, TenantsInheritQuotasButNoAdminsAndShareTheDescriptors) {
  const Settings settings =
      ValueOf(Read("admin-groups = 5\nmax-holds-per-user = 9\n[tenant a]\nsocket = /a", 1000));
  EXPECT_EQ(settings.tenants[0].policy.admins, (Access{.users = {0}, .groups = {5}}));
  EXPECT_TRUE(settings.tenants[1].policy.admins.empty());
  EXPECT_EQ(settings.tenants[1].policy.limits.holds, 9);
  EXPECT_EQ(settings.tenants[1].policy.limits.descriptors, 250);
}

TEST(Settings, ATenantsTotalIsItsQuotaForOneUserUnlessItIsSet) {
  const std::string text =
      ConfigText(ValueOf(Read("max-holds-per-tenant = none\nmax-name-idle-time = 1h\n[tenant "
                              "a]\nsocket = /a\nmax-objects-per-user = 9\n")));
  const size_t tenant = text.find("[tenant a]");
  EXPECT_GT(text.find("max-objects-per-tenant"), tenant);
  for (const char* line : {"max-objects-per-tenant = 9\n", "max-holds-per-tenant = none\n",
                           "max-name-idle-time = 3600s\n"}) {
    EXPECT_NE(text.find(line, tenant), std::string::npos) << line;
  }
}

TEST(Settings, MetricsAreOnLoopbackUnlessAnAddressSaysOtherwise) {
  for (const auto& [text, address] : {std::pair("9464", "127.0.0.1:9464"),
                                      {"localhost:1", "127.0.0.1:1"},
                                      {":9464", "0.0.0.0:9464"},
                                      {"[::1]:80", "[::1]:80"},
                                      {"Off", ""}}) {
    EXPECT_EQ(ValueOf(Read(Concat("metrics-listen = ", text))).metrics_listen, address);
  }
}

TEST(Settings, AMistakeNamesItsLineAndTheNearestThatWouldDo) {
  for (const auto& [line, advice] :
       {std::pair("soket = /s", "did you mean socket?"),
        {"max-objects = 4", "did you mean max-objects-per-user?"},
        {"log-level = inof", "did you mean info?"},
        {"log-level: debug", "did you mean log-level = debug?"},
        {"max-metadata-bytes-per-user = 4 gigs", "did you mean 4GiB?"},
        {"max-metadata-bytes-per-user = 1,5G", "did you mean 1.5GiB?"},
        {"max-metadata-bytes-per-user = lots", "did you mean 80GiB?"},
        {"max-metadata-bytes-per-user =", "is no size"},
        {"max-objects-per-user = 1,000", "did you mean 1000?"},
        {"max-objects-per-user = 4k", "did you mean 4096?"},
        {"max-objects-per-user = 0", "did you mean 1?"},
        {"idle-exit = 5 minuts", "did you mean 5min?"},
        {"idle-exit = 0", "did you mean never?"},
        {"admin-users = 0, rot", "did you mean root?"},
        {"metrics-listen = example.org:80", "did you mean 127.0.0.1:80?"},
        {"metrics-listen = 0.0.0.0:70000", "did you mean 0.0.0.0:9464?"},
        {"socket = run/s", "did you mean /run/s?"},
        {"instance = \"open", "closing quote"},
        {"[tennant a]", "did you mean [tenant a]?"},
        {"[tenant a", "did you mean [tenant a]?"},
        {"[tenant a/b]\nsocket = /a", "no name for a tenant"},
        {"[tenant a]", "has no socket"},
        {"format = 2", "reads format 1"},
        {"= 1", "no key"}}) {
    const Status status = Read(Concat("# first\r\n\r\n", line)).status();
    EXPECT_TRUE(Refused(status, Code::kInvalidArgument, advice)) << line;
    EXPECT_TRUE(status.message().starts_with("f:3: ")) << status.message();
  }
}

TEST(Settings, WhatIsAmbiguousIsRefused) {
  for (const auto& [text, words] :
       {std::pair("instance = a\nINSTANCE = b"sv, "f:2: instance is set at f:1 too"),
        {"[tenant a]\nsocket = /a\nlog-level = warn", "f:3: log-level is for the whole daemon"},
        {"socket = /a\n[tenant a]\nsocket = /a", "f:2: tenant a has the socket of the daemon"},
        {"a = 1\nb = 2", "\nf:2: "},
        {"\xff\xfes\0o\0"sv, "save it as UTF-8"}}) {
    EXPECT_TRUE(Refused(Read(text), Code::kInvalidArgument, words));
  }
}

}  // namespace
}  // namespace peermap::internal
