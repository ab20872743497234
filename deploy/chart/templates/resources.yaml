{{- $resources := list }}

{{- if (.Values.hsmdevice).enabled }}
{{- range .Values.hsmdevice.devices }}
  {{- if and (include "hsm.clusterKindUnknown" $) (or .tokens .runAsUser .supplementalGroups) }}
    {{- fail (printf "the Go operator's CRD would drop the new fields of the HSMDevice %s. Add them in a second upgrade, or first run: kubectl apply --server-side --force-conflicts -f deploy/chart/crds" .name) }}
  {{- end }}
  {{- $resources = append $resources (dict "kind" "HSMDevice" "item" . "fields" (include "hsm.fields" (list $ "hsmdevices"))) }}
{{- end }}
{{- end }}

{{- if (.Values.hsmsecret).enabled }}
{{- $parent := dict "parentRef" (dict "name" (include "hsm.operator" .) "namespace" .Release.Namespace) }}
{{- range .Values.hsmsecret.secrets }}
  {{- $fields := include "hsm.fields" (list $ "hsmsecrets") }}
  {{- $new := omit . "name" "namespace" "parentRef" "secretName" "secretType" "syncInterval" "autoSync" }}
  {{- range $key, $_ := $new }}
    {{- if and (include "hsm.clusterKindUnknown" $) (has $key (fromJsonArray $fields)) }}
      {{- fail (printf "the Go operator's CRD would drop the field %s of an HSMSecret. Add it in a second upgrade, or first run: kubectl apply --server-side --force-conflicts -f deploy/chart/crds" $key) }}
    {{- end }}
  {{- end }}
  {{- $resources = append $resources (dict "kind" "HSMSecret" "item" (mergeOverwrite (deepCopy .) $parent) "fields" $fields) }}
{{- end }}
{{- end }}

{{- /* The Go chart passed over keys that it did not know, so a values file may hold some. NOTES.txt names them. */}}
{{- range $resources }}
{{- $fields := fromJsonArray .fields }}
{{- $spec := dict }}
{{- range $key, $value := .item }}
  {{- if and (has $key $fields) (not (kindIs "invalid" $value)) (ne (toString $value) "") }}{{ $_ := set $spec $key $value }}{{ end }}
{{- end }}
---
apiVersion: hsm.j5t.io/v1alpha1
kind: {{ .kind }}
metadata:
  name: {{ quote .item.name }}
  namespace: {{ .item.namespace | default $.Release.Namespace | quote }}
  labels:
    {{- include "hsm.labels" $ | nindent 4 }}
  annotations:
    {{- include "hsm.keep" $ | nindent 4 }}
spec:
  {{- toYaml $spec | nindent 2 }}
{{- end }}
