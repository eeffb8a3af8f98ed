// `demo` and `doctor` are worth something only if they notice when sharing is broken.
#include <filesystem>
#include <fstream>
#include <string>

#include "tests/cli/command.h"

namespace peermap::testing {
namespace {

namespace fs = std::filesystem;

class FaultTest : public CommandTest {
 protected:
  static Environment With(const std::string& fault) {
    return {{"LD_PRELOAD", GetEnv("PEERMAP_TEST_FAULTS")},
            {"PEERMAP_TEST_FAULT", fault},
            {"ASAN_OPTIONS", GetEnv("ASAN_OPTIONS") + ":verify_asan_link_order=0"}};
  }

  ProgramResult Doctor(const std::string& fault, const std::string& timeout = "30") const {
    const Daemon daemon;
    return Peermap({"doctor", "--socket", daemon.socket(), "--timeout", timeout}, With(fault));
  }
};

TEST_F(FaultTest, DemoNoticesOneWrongByte) {
  const ProgramResult result = Peermap({"demo"}, With("short_copy"));
  EXPECT_TRUE(Exits(result, 1));
  EXPECT_TRUE(Says(result.err, "importer 1 read a wrong byte at offset 25165823"));
  EXPECT_TRUE(LeftNothing());
}

TEST_F(FaultTest, DemoSaysWhichProcessDied) {
  const ProgramResult result = Peermap({"demo"}, With("open_dies"));
  EXPECT_TRUE(Exits(result, 1));
  EXPECT_TRUE(Says(result.err, "importer 1 was killed by signal 9"));
}

TEST_F(FaultTest, DoctorReportsEachFaultAndCarriesOn) {
  struct Case {
    std::string fault;
    int exit_status;
    std::string finding;
    std::string tally;
  };
  for (const auto& [fault, exit_status, finding, tally] : std::vector<Case>{
           {"short_copy", 1, "host memory failed the importer read a wrong byte", "1 working"},
           {"open_dies", 1, "host memory failed the importer was killed by signal 9", "2 working"},
           {"driver_dies", 1, "cuda failed the process that loaded it was killed", "3 working"},
           {"no_record", 1, "events failed the event read as complete", "2 working"},
           {"falsely_protected", 1, "read-only views failed a write through", "2 working"},
           {"unprotected", 0, "read-only views unsupported the view opens, but", "2 working"}}) {
    const ProgramResult result = Doctor(fault);
    EXPECT_TRUE(Exits(result, exit_status)) << fault;
    EXPECT_TRUE(Says(result.out, finding));
    EXPECT_TRUE(Says(result.out, tally));
  }
}

TEST_F(FaultTest, DoctorGivesUpOnAProbeThatHangs) {
  // On a loaded machine anything else may miss so short a deadline too.
  const ProgramResult result = Doctor("open_hangs", "1");
  EXPECT_NE(result.exit_status, 0);
  EXPECT_TRUE(Says(result.out, "host memory failed"));
  EXPECT_TRUE(Says(result.out, "within 1.00 s"));
  EXPECT_TRUE(Says(result.out, "Probes:"));
}

// A copy of the command, beside which a test can put a daemon or none.
class DaemonSearchTest : public CommandTest {
 protected:
  DaemonSearchTest() {
    fs::copy_file(CliProgram(), Path("peermap"));
    environment_["LD_LIBRARY_PATH"] = fs::absolute(GetEnv("PEERMAP_TEST_LIBRARY")).parent_path();
  }
  ProgramResult Run() const {
    return RunProgram({Path("peermap"), "run", "--", "/bin/true"}, environment_);
  }
};

TEST_F(DaemonSearchTest, TheOneBesideTheCommandComesBeforeThatOnPath) {
  EXPECT_TRUE(Exits(Run(), 0));
  std::ofstream(Path("peermapd")) << "#!/bin/sh\nexit 9\n";
  fs::permissions(Path("peermapd"), fs::perms::owner_all);
  const ProgramResult result = Run();
  EXPECT_TRUE(Exits(result, 125));
  EXPECT_TRUE(Says(result.err, "peermapd exited with status 9"));
  EXPECT_TRUE(LeftNothing());
}

TEST_F(DaemonSearchTest, WithNoneItSaysWhereItLooked) {
  environment_["PATH"] = Path("empty");
  const ProgramResult result = Run();
  EXPECT_TRUE(Exits(result, 125));
  EXPECT_TRUE(Says(result.err, "beside peermap or on PATH"));

  const ProgramResult doctor =
      RunProgram({Path("peermap"), "doctor", "--socket", Path("none")}, environment_);
  EXPECT_TRUE(Exits(doctor, 3));
  EXPECT_TRUE(Says(doctor.out, "Nothing can be probed"));
}

}  // namespace
}  // namespace peermap::testing
