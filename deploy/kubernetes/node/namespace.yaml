apiVersion: v1
kind: Namespace
metadata:
  name: "peermap-system"
  labels:
    # No lower level allows a hostPath volume.
    pod-security.kubernetes.io/enforce: privileged
