{{- if not (include "hsm.clusterKindUnknown" .) }}
{{ include "hsm.cluster" . }}
{{- end }}
