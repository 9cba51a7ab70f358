{{- $role := printf "%s-%s" .Release.Namespace .Release.Name | quote -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "hiprofiler.metadata" . | nindent 2 }}
---
# The agent asks only for its own node's pods, which RBAC has no way to say.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role }}}
subjects:
  - kind: ServiceAccount
    name: {{ .Release.Name | quote }}
    namespace: {{ .Release.Namespace | quote }}
