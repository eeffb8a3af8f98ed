{{- if .Values.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Values.namespace | quote }}
  labels:
    # No lower level allows a hostPath volume.
    pod-security.kubernetes.io/enforce: privileged
{{- end }}
