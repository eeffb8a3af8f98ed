# The JSON parser that reads checkpoints' headers. It is only headers.
name: peermap-json
channels:
  - conda-forge
  - nodefaults
dependencies:
  - nlohmann_json=3.12
