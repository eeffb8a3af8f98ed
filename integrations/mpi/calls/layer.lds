{
  global: PeermapMpiAttach;
  local: *;
};
