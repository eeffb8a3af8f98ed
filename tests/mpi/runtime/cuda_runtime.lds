libcudart.so.12 {
  global: cu*; __cuda*;
  local: *;
};
