{
  global:
    PyInit__native;
    /* PyTorch looks these up by name. */
    peermap_torch_*;
  local:
    *;
};
