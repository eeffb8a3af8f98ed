# find_package(peermap) gives peermap::peermap. peermap.h needs C99, and peermap.hpp C++17.
if(NOT TARGET peermap::peermap)
  # /lib may be a link to /usr/lib, with no /include beside it.
  get_filename_component(_peermap_prefix "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
  get_filename_component(_peermap_prefix "${_peermap_prefix}/../../.." ABSOLUTE)
  add_library(peermap::peermap SHARED IMPORTED)
  set_target_properties(peermap::peermap PROPERTIES
    IMPORTED_LOCATION "${_peermap_prefix}/lib/@SONAME@"
    IMPORTED_SONAME "@SONAME@"
    INTERFACE_INCLUDE_DIRECTORIES "${_peermap_prefix}/include")
  unset(_peermap_prefix)
endif()
