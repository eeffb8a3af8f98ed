# Two Restricted pods share a GPU through the node's daemon, as its tenant team-a.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: team-a
resources:
  - ../program
  - namespace.yaml
  - claims.yaml
  - pods.yaml
