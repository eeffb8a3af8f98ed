{
  global: MPI*; PMPI*;
  local: *;
};
