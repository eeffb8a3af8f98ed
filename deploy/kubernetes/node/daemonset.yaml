apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: peermap
  namespace: "peermap-system"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: peermap
  # The new pod must run beside the old one, to take its descriptors over.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: peermap
      annotations:
        # A change of the settings is rolled out as an upgrade.
        checksum/settings: "88f9b7a398c899ad218af598c439640d465bef0fe37e8eed68beb2f0981bca97"
    spec:
      priorityClassName: "system-node-critical"
      nodeSelector:
        kubernetes.io/arch: amd64
        kubernetes.io/os: linux
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
        - key: amd.com/gpu
          operator: Exists
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The keeper waits 60 s for the daemon of the next pod.
      terminationGracePeriodSeconds: 70
      securityContext:
        runAsNonRoot: true
        runAsUser: 9464
        runAsGroup: 9464
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # The kubelet makes the folder root's, and fsGroup does not apply to a hostPath. Its owner
        # needs no capability to hand it to a group of its own.
        - name: folder
          image: peermap:0.2.0
          command: [install, --directory, --group=9464, --mode=0770, /run/peermap]
          volumeMounts:
            - name: run
              mountPath: /run/peermap
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {cpu: "1", memory: 32Mi}
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      containers:
        - name: peermap
          image: peermap:0.2.0
          command: [peermapd, --take-over, --linger, --config, /etc/peermap/peermapd.conf]
          env:
            - name: PEERMAP_SOCKET
              value: /run/peermap/peermap.sock
            - name: PEERMAP_INSTANCE
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          volumeMounts:
            - name: run
              mountPath: /run/peermap
            - name: config
              mountPath: /etc/peermap
              readOnly: true
          # The pod is ready once its own daemon answers. There is no readiness probe: an old pod
          # that missed one during an upgrade could be deleted before it has handed over.
          startupProbe:
            exec:
              command: [peermap, health, --own, --timeout, "5"]
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 60
          livenessProbe:
            exec:
              command: [peermap, health, --alive, --timeout, "5"]
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 3
          resources:
            limits:
              cpu: "2"
              memory: 1Gi
            requests:
              cpu: 50m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
        # A container's processes end together, so the second copy of persistent memory is held here.
        - name: keeper
          image: peermap:0.2.0
          command: [peermapd, --as-keeper, --socket, /run/peermap/peermap.sock]
          volumeMounts:
            - name: run
              mountPath: /run/peermap
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {cpu: "1", memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - name: run
          hostPath: {path: /run/peermap-kubernetes, type: DirectoryOrCreate}
        - name: config
          configMap: {name: peermap}
