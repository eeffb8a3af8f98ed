// A C++ program that exports and opens memory with nothing but the package's headers and library.
#include <cstring>
#include <exception>
#include <iostream>
#include <peermap.hpp>

int main() try {
  const auto client = peermap::Client::Connect();
  const auto buffer = peermap::Buffer::Alloc(4096, peermap::kHost);
  std::memcpy(buffer.data(), "it works", sizeof "it works");
  const peermap::View view = client.Open(client.Export(buffer.data(), buffer.size()));
  std::cout << static_cast<const char*>(view.data()) << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
