# Makes the DaemonSet serve /metrics on its pods' addresses, to whoever can reach them.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      apiVersion: apps/v1
      kind: DaemonSet
      metadata:
        name: peermap
        namespace: peermap-system
      spec:
        template:
          spec:
            containers:
              - name: peermap
                env:
                  - name: PEERMAP_METRICS_LISTEN
                    value: 0.0.0.0:9464
                ports:
                  - name: metrics
                    containerPort: 9464
