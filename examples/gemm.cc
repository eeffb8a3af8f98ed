// A matrix goes from the host to cuBLAS and back without a copy or a wait in sight. It uses a GPU
// if there is one with cuBLAS, which it loads at run time so that it builds without the toolkit,
// and else multiplies on the host. Run it as `peermap run -- ./gemm`.
#include <dlfcn.h>

#include <algorithm>
#include <functional>
#include <iostream>
#include <stdexcept>

#include "peermap.hpp"

namespace {

constexpr int kSide = 128;
constexpr int kCells = kSide * kSide;

template <typename... Arguments>
void Call(void* cublas, const char* function, Arguments... arguments) {
  const int status = reinterpret_cast<int (*)(Arguments...)>(dlsym(cublas, function))(arguments...);
  if (status != 0) throw std::runtime_error(function + (" gave " + std::to_string(status)));
}

void OnHost(const peermap::Stream& stream, std::function<void()> work) {
  using Work = std::function<void()>;
  stream.Call([](void* own) { (*std::unique_ptr<Work>(static_cast<Work*>(own)))(); },
              new Work(std::move(work)));
}

void Square(const float* matrix, float* product) {
  for (int cell = 0; cell < kCells; ++cell) {
    product[cell] = 0;
    for (int k = 0; k < kSide; ++k)
      product[cell] += matrix[(k * kSide) + (cell % kSide)] * matrix[(cell / kSide * kSide) + k];
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const bool on_gpu = (argc < 2 || argv[1] != std::string("--host")) &&
                      peermap::GetDeviceInfo().device.backend == PEERMAP_BACKEND_CUDA;
  void* cublas = nullptr;
  for (const char* soname : {"libcublas.so.13", "libcublas.so.12"}) {
    if (cublas == nullptr && on_gpu) cublas = dlopen(soname, RTLD_NOW);
  }
  const auto client = peermap::Client::Connect();
  const auto host = peermap::Stream::Create(peermap::kHost);
  const auto device =
      peermap::Stream::Create(cublas != nullptr ? peermap::Cuda(0) : peermap::kHost);
  void* handle = nullptr;
  if (cublas != nullptr) {
    Call(cublas, "cublasCreate_v2", &handle);
    Call(cublas, "cublasSetStream_v2", handle, device.native());
  }
  const peermap::Tracked matrix = client.CreateTracked(kCells * sizeof(float));
  const peermap::Tracked product = client.CreateTracked(kCells * sizeof(float));

  peermap::EnqueueCommand(host, {matrix.Overwrite()}, [&](void* const* at) {
    OnHost(host, [cells = static_cast<float*>(at[0])] {
      for (int cell = 0; cell < kCells; ++cell) cells[cell] = static_cast<float>(cell % 7);
    });
  });
  peermap::EnqueueCommand(device, {matrix.Read(), product.Overwrite()}, [&](void* const* at) {
    auto* in = static_cast<const float*>(at[0]);
    auto* out = static_cast<float*>(at[1]);
    if (cublas == nullptr) return OnHost(device, [=] { Square(in, out); });
    const float one = 1;
    const float zero = 0;
    Call(cublas, "cublasSgemm_v2", handle, 0, 0, kSide, kSide, kSide, &one, in, kSide, in, kSide,
         &zero, out, kSide);
  });
  bool right = false;
  peermap::EnqueueCommand(host, {matrix.Read(), product.Read()}, [&](void* const* at) {
    OnHost(host,
           [&right, in = static_cast<const float*>(at[0]), out = static_cast<const float*>(at[1])] {
             std::vector<float> expected(kCells);
             Square(in, expected.data());
             right = std::equal(expected.begin(), expected.end(), out);
           });
  });
  host.Synchronize();
  std::cout << (cublas != nullptr ? "cuBLAS" : "the host") << " gave the "
            << (right ? "right" : "wrong") << " product, with "
            << matrix.GetInfo().migrations + product.GetInfo().migrations << " copies\n";
  return right ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
