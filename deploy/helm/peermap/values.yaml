image:
  repository: peermap
  # The default is the chart's release.
  tag: ""
  pullSecrets: []

namespace: peermap-system
# The chart's own namespace allows hostPath volumes, which the DaemonSet needs.
createNamespace: true

# Settings of the daemon, as in peermapd.conf(5). Tenants inherit the quotas.
settings:
  # Root on the node, and the daemon's own user, which `kubectl exec` is.
  admin-users: 0, 9464
  # Metadata counts against the container's memory limit.
  max-metadata-bytes-per-user: 64MiB

# Each tenant has a socket, and a volume for the claim `peermap` of one namespace.
#   - name: team-a
#     namespace: team-a    # The default is the name.
#     settings: {max-persistent-bytes-per-gpu: 40GiB, max-name-idle-time: 7d}
tenants: []

# An eviction loses persistent memory, and the kubelet evicts no pod of this class.
priorityClassName: system-node-critical

nodeSelector:
  kubernetes.io/os: linux
  kubernetes.io/arch: amd64
tolerations:
  - {key: nvidia.com/gpu, operator: Exists}
  - {key: amd.com/gpu, operator: Exists}
resources:
  requests: {cpu: 50m, memory: 256Mi}
  limits: {cpu: "2", memory: 1Gi}

metrics:
  # Serves /metrics on each pod's address, without authentication.
  enabled: false
  port: 9464
  # For the Prometheus Operator. It implies `enabled`.
  podMonitor:
    enabled: false
    labels: {}
