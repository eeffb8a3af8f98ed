version: v2
lint:
  use:
    - STANDARD
  # gRPC chose these names.
  ignore:
    - grpc
breaking:
  use:
    - FILE
