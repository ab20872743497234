{{- $resources := list }}

{{- if (.Values.hsmdevice).enabled }}
{{- range .Values.hsmdevice.devices }}
  {{- if and (include "hsm.clusterKindUnknown" $) (or .tokens .runAsUser .supplementalGroups) }}
    {{- fail (printf "the Go operator's CRD would drop the new fields of the HSMDevice %s. Add them in a second upgrade, or first run: kubectl apply --server-side --force-conflicts -f deploy/chart/crds" .name) }}
  {{- end }}
  {{- $resources = append $resources (dict "kind" "HSMDevice" "item" .) }}
{{- end }}
{{- end }}

{{- if (.Values.hsmsecret).enabled }}
{{- $parent := dict "parentRef" (dict "name" (include "hsm.operator" .) "namespace" .Release.Namespace) }}
{{- range .Values.hsmsecret.secrets }}
  {{- $resources = append $resources (dict "kind" "HSMSecret" "item" (mergeOverwrite (deepCopy .) $parent)) }}
{{- end }}
{{- end }}

{{- /* The Go chart passed over keys that it did not know, so a values file may hold some. */}}
{{- $fields := list "deviceType" "maxDevices" "discovery" "pkcs11" "nodeSelector" "mirroring" "tokens" "runAsUser" "supplementalGroups" "parentRef" "secretName" "secretType" "syncInterval" "autoSync" }}
{{- range $resources }}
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
    helm.sh/resource-policy: keep
spec:
  {{- toYaml $spec | nindent 2 }}
{{- end }}
