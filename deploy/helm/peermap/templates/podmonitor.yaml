{{- if .Values.metrics.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: peermap
  namespace: {{ .Values.namespace | quote }}
  labels: {{ toJson .Values.metrics.podMonitor.labels }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: peermap
  # The sample alerts expect the job to be named peermap.
  jobLabel: app.kubernetes.io/name
  podMetricsEndpoints:
    - port: metrics
      # A pod's address changes at each upgrade, so the node is the instance.
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
{{- end }}
