# Two containers of one pod share a GPU, through a sidecar. It meets the Restricted level.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../program
  - gpu.yaml
  - job.yaml
components:
  - ../../sidecar
