{{- if hasPrefix "system-" .Values.priorityClassName }}
# Some clusters admit pods of a system class only to a namespace that has a quota for them.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: peermap-priority
  namespace: {{ .Values.namespace | quote }}
spec:
  hard: {pods: "100000"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName }}]}
{{- end }}
