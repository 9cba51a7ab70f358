apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "hiprofiler.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "hiprofiler.selector" . | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: {{- include "hiprofiler.selector" . | nindent 8 }}
      annotations:
        checksum/config: {{ toJson (list .Values.config .Values.plugins) | sha256sum | quote }}
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ .Values.metricsPort | quote }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      hostPID: true
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      containers:
        - name: agent
          image: {{ printf "%s:%s" (required "set image.repository to where you have pushed the image" .Values.image.repository) (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
          args:
            - --config=/etc/hiprofiler/config/agent.toml
            - --metrics=[$(POD_IP)]:{{ .Values.metricsPort }}
            {{- with .Values.otlp }}
            - {{ printf "--otlp=%s" . | quote }}
            {{- end }}
            {{- with .Values.pyroscope }}
            - {{ printf "--pyroscope=%s" . | quote }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ .Values.metricsPort }}}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 12
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 12
          resources: {{ toJson .Values.resources }}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: {{ has "SYS_ADMIN" .Values.extraCapabilities }}
            capabilities:
              drop: [ALL]
              add: {{ concat .Values.capabilities .Values.extraCapabilities | toJson }}
            # The runtimes' defaults forbid perf_event_open, or reading the processes of the host.
            seccompProfile: {type: Unconfined}
            appArmorProfile: {type: Unconfined}
          volumeMounts:
            - {name: state, mountPath: /var/lib/hiprofiler}
            - {name: config, mountPath: /etc/hiprofiler/config, readOnly: true}
            {{- if .Values.signers }}
            - {name: signers, mountPath: /var/lib/hiprofiler/trust, readOnly: true}
            {{- end }}
            {{- if .Values.secret }}
            - {name: secret, mountPath: /etc/hiprofiler/secret, readOnly: true}
            {{- end }}
      volumes:
        - name: state
          hostPath: {path: {{ .Values.stateFolder | quote }}, type: DirectoryOrCreate}
        - name: config
          configMap: {name: {{ .Release.Name | quote }}}
        {{- with .Values.signers }}
        - name: signers
          configMap:
            name: {{ $.Release.Name | quote }}
            items:
              {{- range $name, $_ := . }}
              - {key: signer-{{ $name }}, path: {{ $name }}.toml}
              {{- end }}
        {{- end }}
        {{- with .Values.secret }}
        - name: secret
          secret: {secretName: {{ quote . }}, defaultMode: 256}
        {{- end }}
