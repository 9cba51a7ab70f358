apiVersion: v1
kind: ConfigMap
metadata: {{- include "hiprofiler.metadata" . | nindent 2 }}
data:
  agent.toml: {{ printf "%s\n[kubernetes]\n" .Values.config | quote }}
