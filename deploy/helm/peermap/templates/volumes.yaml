{{- range .Values.tenants }}
---
# A tenant's folder, on whichever node the pod runs, for the claim `peermap` of one namespace.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: peermap-{{ .name }}
spec:
  claimRef: {namespace: {{ .namespace | default .name | quote }}, name: peermap}
  storageClassName: ""
  accessModes: [ReadOnlyMany]
  capacity: {storage: 1Mi}
  persistentVolumeReclaimPolicy: Retain
  # Not DirectoryOrCreate: a pod must wait until the daemon has made the folder, and so owns it.
  hostPath: {path: /run/peermap-kubernetes/tenants/{{ .name }}, type: Directory}
{{- end }}
