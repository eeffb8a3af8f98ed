#include "cli/commands/run/mpi.h"

#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <string>

namespace peermap::cli {
namespace {

void AddToVariable(const char* name, const std::string& otherwise, char separator,
                   const std::string& item) {
  const char* given = std::getenv(name);
  const std::string before = given != nullptr ? given : otherwise;
  setenv(name, (before.empty() ? item : before + separator + item).c_str(), /*replace=*/1);
}

}  // namespace

void PreloadMpiLayer() {
  const std::filesystem::path folder =
      std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib";
  const std::filesystem::path layer = folder / "libpeermap_mpi.so";
  if (!std::filesystem::exists(layer)) {
    throw std::runtime_error("--mpi needs " + layer.string() + ", which is not installed");
  }
  if (folder.string().find(':') != std::string::npos) {
    throw std::runtime_error("--mpi cannot preload " + layer.string() +
                             ", since its path has a colon; install peermap elsewhere");
  }
  // The loader splits LD_PRELOAD at spaces.
  const bool has_space = folder.string().find(' ') != std::string::npos;
  if (has_space) AddToVariable("LD_LIBRARY_PATH", "", ':', folder);
  AddToVariable("LD_PRELOAD", "", ':', has_space ? layer.filename() : layer);
  // MPICH and Slurm give every node the whole environment. Open MPI 5 and 4 must be told.
  AddToVariable("PMIX_MCA_pmdl_ompi_include_envars", "OMPI_*", ',',
                has_space ? "LD_PRELOAD,LD_LIBRARY_PATH" : "LD_PRELOAD");
  setenv("OMPI_MCA_mca_base_envar_file_prefix", (folder / "peermap" / "openmpi.conf").c_str(),
         /*replace=*/0);
}

}  // namespace peermap::cli
