apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: peermap
spec:
  volumeName: peermap-team-a
  storageClassName: ""
  accessModes: [ReadOnlyMany]
  resources:
    requests: {storage: 1Mi}
---
# The pods that name this claim get the same GPU, and so the same node.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: gpu
spec:
  devices:
    requests:
      - name: gpu
        exactly: {deviceClassName: gpu.nvidia.com}
