apiVersion: v1
kind: ConfigMap
metadata:
  name: peermap
  namespace: {{ .Values.namespace | quote }}
data:
  peermapd.conf: |
    {{- include "peermap.conf" . | nindent 4 }}
