// libpeermap_mpi.so. It is preloaded into every process of a job, so it needs only libc, and does
// nothing until MPI is called. It then loads the build of the layer that fits the program's MPI.
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>

#include "integrations/mpi/calls/route.h"
#include "integrations/mpi/front/weak_references.h"

namespace peermap::mpi {
namespace {

struct Build {
  const char* host;
  const char* layer;
};

constexpr std::array kBuilds{
    Build{"libmpi_abi.so.1", "$ORIGIN/peermap/libpeermap_mpi_abi.so"},
    Build{"libmpi.so.40", "$ORIGIN/peermap/libpeermap_mpi_openmpi.so"},
    Build{"libmpi.so.12", "$ORIGIN/peermap/libpeermap_mpi_mpich.so"},
    Build{"libmpich.so.12", "$ORIGIN/peermap/libpeermap_mpi_mpich.so"},
};

// Every parameter of MPI's is an integer or a pointer, and so is passed in the same way.
using Word = uintptr_t;

std::span<Route> Routes();

pthread_once_t attaching = PTHREAD_ONCE_INIT;
std::atomic<bool> attached = false;
void* host = nullptr;
// Where the host's code lies.
uintptr_t host_start = 0;
uintptr_t host_size = 0;

int NoteHostCode(dl_phdr_info* object, size_t /*size*/, void* function) {
  for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
    const uintptr_t start = object->dlpi_addr + segment.p_vaddr;
    if (reinterpret_cast<uintptr_t>(function) - start >= segment.p_memsz) continue;
    host_start = start;
    host_size = segment.p_memsz;
    return 1;
  }
  return 0;
}

// The library that would have served the program's calls, or null. Python loads it privately.
void* FindAnyHost() {
  Dl_info own{};
  dladdr(&attaching, &own);
  for (const link_map* object = _r_debug.r_map; object != nullptr; object = object->l_next) {
    void* library = dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD);
    Dl_info owner{};
    if (library != nullptr && dladdr(dlsym(library, "MPI_Init"), &owner) != 0 &&
        owner.dli_fbase != own.dli_fbase && *object->l_name != '\0') {
      return library;
    }
    if (library != nullptr) dlclose(library);
  }
  return nullptr;
}

const Build* FindBuild(void** found) {
  for (const Build& build : kBuilds) {
    // The layer needs some of the host's variables.
    *found = dlopen(build.host, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
    if (*found != nullptr) return &build;
  }
  *found = FindAnyHost();
  return nullptr;
}

// The next profiling library's function of that name, or else the host's.
void* FindNext(const char* symbol) {
  void* next = dlsym(RTLD_NEXT, symbol);
  return next != nullptr || host == nullptr ? next : dlsym(host, symbol);
}

bool IsAbsent(const char* symbol) {
  if (*symbol == 'P') ++symbol;
  if (std::strncmp(symbol, "MPI_", 4) != 0) return false;
  for (const Route& route : Routes()) {
    if (route.host == nullptr && route.tool == nullptr &&
        std::strcmp(route.symbol + 1, symbol) == 0)
      return true;
  }
  return false;
}

// It does nothing unless a library has been loaded since the last time.
void HideAbsentCalls() {
  static std::atomic<uint64_t> seen = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* first, size_t /*size*/, void* /*none*/) {
        if (seen.exchange(first->dlpi_adds) != first->dlpi_adds) ClearWeakReferences(IsAbsent);
        return 1;
      },
      nullptr);
}

void Attach() {
  const Build* build = FindBuild(&host);
  for (Route& route : host != nullptr ? Routes() : std::span<Route>()) {
    route.host = route.layer = dlsym(host, route.symbol);
    void* next = FindNext(route.symbol + 1);
    if (next != dlsym(host, route.symbol + 1) || build == nullptr) route.tool = next;
  }
  dl_iterate_phdr(NoteHostCode, Routes().front().host);
  void* layer = build != nullptr ? dlopen(build->layer, RTLD_NOW) : nullptr;
  if (void* attach = layer != nullptr ? dlsym(layer, "PeermapMpiAttach") : nullptr) {
    reinterpret_cast<decltype(&PeermapMpiAttach)>(attach)(host, Routes().data());
  } else {
    std::fprintf(
        stderr, "peermap: the program runs without the MPI layer: %s\n",
        build != nullptr ? dlerror() : "its MPI has the ABI of neither Open MPI, MPICH nor MPI 5");
  }
  HideAbsentCalls();
  attached = true;
}

// `caller` is null for a call by its MPI_ name. The host's calls of itself stay within the host.
void* Choose(size_t index, const void* caller) {
  if (!attached) pthread_once(&attaching, Attach);
  const Route& route = Routes()[index];
  if (caller == nullptr && route.tool != nullptr) return route.tool;
  const bool from_host = reinterpret_cast<uintptr_t>(caller) - host_start < host_size;
  if (void* chosen = from_host ? route.host : route.layer) return chosen;
  std::fprintf(stderr, "peermap: the program has called %s, which its MPI lacks\n",
               route.symbol + 1);
  std::_Exit(EXIT_FAILURE);
}

// Until the program has loaded an MPI, it does not attach.
bool TryToAttach() {
  void* found = nullptr;
  if (!attached) FindBuild(&found);
  if (found != nullptr) pthread_once(&attaching, Attach);
  return attached;
}

int AnswerQuery(const char* symbol) {
  if (!TryToAttach()) return 0;
  if (Routes().front().layer != Routes().front().host) return 1;
  void* query = FindNext(symbol);
  return query != nullptr ? reinterpret_cast<int (*)()>(query)() : 0;
}

}  // namespace

#define PEERMAP_MPI_ROUTES(count, ...)                      \
  namespace {                                               \
  constinit std::array<Route, count> routes{{__VA_ARGS__}}; \
  std::span<Route> Routes() { return routes; }              \
  }

// Open MPI's Fortran bindings call the PMPI_ names, as do other profiling libraries.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define PEERMAP_MPI_FORWARD(index, name, declared, passed)                                       \
  extern "C" int name declared {                                                                 \
    return reinterpret_cast<int(*) declared>(Choose(index, nullptr)) passed;                     \
  }                                                                                              \
  extern "C" int P##name declared {                                                              \
    return reinterpret_cast<int(*) declared>(Choose(index, __builtin_return_address(0))) passed; \
  }
// NOLINTEND(bugprone-macro-parentheses)

#include "integrations/mpi/front.inc"

// NOLINTBEGIN(readability-identifier-naming): the hosts have named them.
extern "C" {

// A library that is loaded after MPI_Init begins with this call.
int MPI_Initialized(int* flag) {
  *flag = 0;
  if (!TryToAttach()) return 0;
  HideAbsentCalls();
  static std::atomic<void*> next = nullptr;
  if (next == nullptr) next = FindNext(__func__);
  return next != nullptr ? reinterpret_cast<int (*)(int*)>(next.load())(flag) : 0;
}

int MPIX_Query_cuda_support() { return AnswerQuery(__func__); }
int MPIX_Query_hip_support() { return AnswerQuery(__func__); }
int MPIX_Query_rocm_support() { return AnswerQuery(__func__); }
}
// NOLINTEND(readability-identifier-naming)

}  // namespace peermap::mpi
