{{- define "peermap.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- /* Helm reads numbers as floats, and would print a large one with an exponent. */}}
{{- define "peermap.settings" }}
{{- range $key, $value := . }}
{{ $key }} = {{ kindIs "float64" $value | ternary (int64 $value) $value }}
{{- end }}
{{- end }}

{{- define "peermap.conf" -}}
format = 1
{{- include "peermap.settings" .Values.settings }}
{{- range .Values.tenants }}

[tenant {{ .name }}]
socket = /run/peermap/tenants/{{ .name }}/peermap.sock
{{- include "peermap.settings" (mergeOverwrite (dict "admin-users" "9464") (.settings | default dict)) }}
{{- end }}
{{- end }}
