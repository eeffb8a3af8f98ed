# What ./dev deploy-test needs beyond the system's systemd, dpkg and util-linux.
name: peermap-deploy
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytest=9.1
  - pyyaml=6
  - cmake=4
  - make=4
  - pkg-config=0.29
  - kustomize=5.8
  - kubernetes-client=1.34
  - kubernetes-server=1.34
  - etcd=3.4
  - kubernetes-helm=4.2
  - prometheus=2.34
  - grpcio-tools=1.78
