workspace(name = "peermap")

load("//tools/bazel:environment.bzl", "conda_environment", "headers_environment", "kernels_environment", "mpi_environment", "python_environment")

# Bazel loads rules_cc although only its native rules are used; the stand-in keeps builds offline.
local_repository(
    name = "rules_cc",
    path = "tools/bazel/stand_ins/rules_cc",
)

conda_environment(
    name = "env",
    build_file = "//tools/bazel:environment.BUILD",
)

# Needed under --config=tsan alone; see //tools/bazel:test_daemon.
new_local_repository(
    name = "plain",
    build_file = "//tools/bazel:plain.BUILD",
    path = "dist/plain",
)

kernels_environment(
    name = "kernels",
    file = "//client/backend/kernels:environment.yml",
)

headers_environment(
    name = "json",
    file = "//client/models:environment.yml",
)

headers_environment(
    name = "nvml",
    file = "//tests/fake_gpu/monitors:nvml.yml",
    folder = "targets/x86_64-linux/include",
)

headers_environment(
    name = "rocm_smi",
    file = "//tests/fake_gpu/monitors:rocm_smi.yml",
)

mpi_environment(
    name = "mpich",
    file = "//integrations/mpi:environments/mpich.yml",
)

mpi_environment(
    name = "openmpi",
    file = "//integrations/mpi:environments/openmpi.yml",
)

mpi_environment(
    name = "osu",
    file = "//tests/mpi:osu.yml",
)

python_environment(
    name = "python_build",
    file = "//python:environments/build.yml",
)

python_environment(
    name = "python_cp310",
    file = "//python:environments/cp310.yml",
    version = "3.10",
)

python_environment(
    name = "python_cp311",
    file = "//python:environments/cp311.yml",
    version = "3.11",
)

python_environment(
    name = "python_models",
    file = "//python:environments/models.yml",
)

python_environment(
    name = "python_mpi",
    file = "//python:environments/mpi.yml",
)

python_environment(
    name = "python_vllm",
    file = "//python:environments/vllm.yml",
)

python_environment(
    name = "python_newest",
    file = "//python:environments/newest.yml",
)

python_environment(
    name = "python_oldest",
    file = "//python:environments/oldest.yml",
)

python_environment(
    name = "python_test",
    file = "//python:environments/test.yml",
)
