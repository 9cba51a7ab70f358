{{- define "hiprofiler.selector" -}}
app.kubernetes.io/name: hiprofiler
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "hiprofiler.metadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "hiprofiler.selector" . | nindent 2 }}
{{- end -}}
