{{- if include "hsm.on" (.Values.metrics).enabled }}
{{- $name := include "hsm.fullname" . }}
{{- $metrics := .Values.metrics | default dict }}

{{- if ($metrics.serviceMonitor).enabled }}
{{- $monitor := $metrics.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}-metrics-monitor
  {{- include "hsm.placement" (list . $monitor) | nindent 2 }}
spec:
  namespaceSelector:
    matchNames: [{{ .Release.Namespace | quote }}]
  selector:
    matchLabels:
      {{- include "hsm.selector" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - port: https
      path: /metrics
      {{- if include "hsm.on" $metrics.secure }}
      scheme: https
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      tlsConfig:
        {{- if $monitor.tlsConfig }}
        {{- toYaml $monitor.tlsConfig | nindent 8 }}
        {{- else if eq ($monitor.namespace | default .Release.Namespace) .Release.Namespace }}
        serverName: hsm-manager-server
        ca:
          secret:
            name: {{ (include "hsm.clusterSpec" . | fromYaml).certificates.serverSecretName | quote }}
            key: ca.crt
        {{- else }}
        {{- /* A ServiceMonitor can name no Secret of another namespace. NOTES.txt warns of this. */}}
        insecureSkipVerify: true
        {{- end }}
      {{- else }}
      scheme: http
      {{- end }}
{{- end }}

{{- if ($metrics.prometheusRule).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  {{- include "hsm.placement" (list . $metrics.prometheusRule) | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}

{{- if ($metrics.dashboard).enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  {{- include "hsm.placement" (list . (mergeOverwrite (dict "labels" (dict "grafana_dashboard" "1")) $metrics.dashboard)) | nindent 2 }}
data:
  hsm-secrets.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
{{- end }}
