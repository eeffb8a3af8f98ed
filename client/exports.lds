PEERMAP_1 {
  global:
    /* Not the generated protobuf tables, which start with peermap__. */
    peermap_[a-z]*;
  local:
    *;
};
