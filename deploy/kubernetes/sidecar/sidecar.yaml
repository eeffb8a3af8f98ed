apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      initContainers:
        - name: peermap
          image: peermap:0.2.0
          # This makes it a sidecar: it starts before the other containers, and ends after them.
          restartPolicy: Always
          command: [peermapd]
          env:
            - name: PEERMAP_SOCKET
              value: /run/peermap/peermap.sock
            # So that `kubectl exec -c peermap` sees what the other containers share.
            - name: PEERMAP_ADMIN_USERS
              value: "9464"
            - name: PEERMAP_MAX_METADATA_BYTES_PER_USER
              value: 32MiB
          volumeMounts:
            - name: peermap
              mountPath: /run/peermap
          startupProbe:
            exec:
              command: [peermap, health, --timeout, "5"]
            periodSeconds: 1
            timeoutSeconds: 10
            failureThreshold: 60
          livenessProbe:
            exec:
              command: [peermap, health, --alive, --timeout, "5"]
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 3
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {cpu: "1", memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 9464
            runAsGroup: 9464
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
        # A container's processes end together, so the second copy of persistent memory is held here.
        - name: peermap-keeper
          image: peermap:0.2.0
          restartPolicy: Always
          command: [peermapd, --as-keeper, --socket, /run/peermap/peermap.sock, --keep-after-stop, "0"]
          volumeMounts:
            - name: peermap
              mountPath: /run/peermap
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {cpu: "1", memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 9464
            runAsGroup: 9464
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: peermap
          emptyDir: {medium: Memory, sizeLimit: 64Mi}
