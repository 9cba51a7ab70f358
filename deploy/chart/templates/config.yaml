{{- $plugins := "" }}
{{- with .Values.plugins }}
{{- /* Helm reads every number as a float, which TOML would keep apart from an integer. */}}
{{- range . }}{{ if .interval_ms }}{{ $_ := set . "interval_ms" (int .interval_ms) }}{{ end }}{{ end }}
{{- $plugins = toToml (dict "plugin" .) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "hiprofiler.metadata" . | nindent 2 }}
data:
  agent.toml: {{ printf "%s\n[kubernetes]\n%s" .Values.config $plugins | quote }}
  {{- range $name, $signer := .Values.signers }}
  signer-{{ $name }}: {{ printf "%s[ceiling]\n%s\n" (toToml (dict "key" $signer.key)) ($signer.ceiling | default "") | quote }}
  {{- end }}
