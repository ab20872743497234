{{- if (.Values.enrolment).enabled }}
{{- $name := include "hsm.fullname" . }}
{{- $service := .Values.enrolment.service | default dict }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "hsm.service" (list . "enrolment") }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "hsm.labels" . | nindent 4 }}
    app.kubernetes.io/component: enrolment
  {{- with $service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $service.type | default "NodePort" }}
  ipFamilyPolicy: PreferDualStack
  selector:
    {{- include "hsm.selector" . | nindent 4 }}
  ports:
    - name: enrolment
      port: {{ .Values.enrolment.port | default 10443 | int }}
      targetPort: 10443
      {{- with $service.nodePort }}
      nodePort: {{ . | int }}
      {{- end }}
{{- with .Values.enrolment.makers }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: hsm-tpm-makers
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "hsm.labels" $ | nindent 4 }}
data:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- if include "hsm.on" (.Values.rbac).create }}
---
# Our bootstrap tokens may ask for a certificate. Only the operator approves one.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-bootstrappers
  labels:
    {{- include "hsm.labels" . | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:node-bootstrapper" }
subjects:
  - { apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:bootstrappers:hsm-secrets" }
{{- end }}
{{- end }}
