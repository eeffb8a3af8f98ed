cmake_minimum_required(VERSION 3.19)
project(share CXX)

find_package(peermap ${WANTED} REQUIRED)
add_executable(share share.cc)
target_compile_features(share PRIVATE cxx_std_17)
target_link_libraries(share PRIVATE peermap::peermap)
