{{- if (.Values.pull).tokenService }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "hsm.service" (list . "registry-tokens") }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "hsm.labels" . | nindent 4 }}
    app.kubernetes.io/component: registry-tokens
spec:
  selector:
    {{- include "hsm.selector" . | nindent 4 }}
  ports:
    - { name: tokens, port: 5001, targetPort: 5001, protocol: TCP }
{{- end }}
