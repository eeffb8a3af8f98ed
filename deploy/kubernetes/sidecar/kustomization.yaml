# Gives a daemon to each pod of every Deployment, StatefulSet and Job labelled peermap-sidecar=true.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: sidecar.yaml
    target:
      kind: Deployment|StatefulSet|Job
      labelSelector: peermap-sidecar=true
