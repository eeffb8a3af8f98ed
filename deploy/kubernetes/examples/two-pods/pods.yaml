apiVersion: v1
kind: Pod
metadata:
  name: owner
spec:
  restartPolicy: Never
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    runAsGroup: 1000
    seccompProfile: {type: RuntimeDefault}
  resourceClaims:
    - {name: gpu, resourceClaimName: gpu}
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
  volumes:
    - name: peermap
      persistentVolumeClaim: {claimName: peermap, readOnly: true}
    - name: program
      configMap: {name: program}
---
apiVersion: v1
kind: Pod
metadata:
  name: peer
spec:
  restartPolicy: Never
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    runAsGroup: 1000
    seccompProfile: {type: RuntimeDefault}
  resourceClaims:
    - {name: gpu, resourceClaimName: gpu}
  containers:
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
    - name: peermap
      persistentVolumeClaim: {claimName: peermap, readOnly: true}
    - name: program
      configMap: {name: program}
