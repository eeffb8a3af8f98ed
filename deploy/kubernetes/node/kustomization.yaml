# A daemon on every node, for sharing between pods. `./dev manifests` makes the other files here
# from the Helm chart.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - quota.yaml
  - daemonset.yaml
  - volumes.yaml
  - read-only-policy.yaml
# The map's name has a hash of the file, so a change of settings is rolled out as an upgrade.
configMapGenerator:
  - name: peermap
    namespace: peermap-system
    files: [peermapd.conf]
