apiVersion: batch/v1
kind: Job
metadata:
  name: share
  labels:
    peermap-sidecar: "true"
spec:
  template:
    spec:
      restartPolicy: Never
      # Otherwise both programs are PID 1, and could not share memory from cudaMalloc.
      shareProcessNamespace: true
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      # Both containers name this one claim, so both get the same GPU.
      resourceClaims:
        - {name: gpu, resourceClaimTemplateName: gpu}
      containers:
        - name: owner
          image: peermap-example:0.2.0
          command: [python3, /program/share.py, owner]
          env:
            - name: PEERMAP_SOCKET
              value: /run/peermap/peermap.sock
          volumeMounts:
            - {name: peermap, mountPath: /run/peermap, readOnly: true}
            - {name: program, mountPath: /program, readOnly: true}
          resources:
            claims: [{name: gpu}]
            limits: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
        - name: peer
          image: peermap-example:0.2.0
          command: [python3, /program/share.py, peer]
          env:
            - name: PEERMAP_SOCKET
              value: /run/peermap/peermap.sock
          volumeMounts:
            - {name: peermap, mountPath: /run/peermap, readOnly: true}
            - {name: program, mountPath: /program, readOnly: true}
          resources:
            claims: [{name: gpu}]
            limits: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - name: program
          configMap: {name: program}
