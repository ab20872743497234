{{/*
`helm upgrade --reuse-values` takes the old chart's defaults in place of values.yaml. So any value
that the Go chart lacks may be missing: reach it as (.Values.a).b, and default it in the template.
*/}}

{{- define "hsm.name" -}}
{{- .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "hsm.fullname" -}}
{{- $name := .Values.nameOverride | default .Chart.Name -}}
{{- $usual := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) -}}
{{- .Values.fullnameOverride | default $usual | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "hsm.operator" -}}
{{ include "hsm.fullname" . }}-controller-manager
{{- end -}}

{{/* Takes the root and a suffix. A Service's name has at most 63 characters. */}}
{{- define "hsm.service" -}}
{{- include "hsm.fullname" (first .) | trunc (len (last .) | sub 62 | int) | trimSuffix "-" }}-{{ last . -}}
{{- end -}}

{{/* Neither an uninstall nor Argo CD's pruning takes an object with these annotations. */}}
{{- define "hsm.keep" -}}
helm.sh/resource-policy: keep
argocd.argoproj.io/sync-options: Prune=false
{{- end -}}

{{/* Takes the root and a resource's plural. Gives the fields of its spec, as a JSON list. */}}
{{- define "hsm.fields" -}}
{{- $crd := (first .).Files.Get (printf "crds/%s.yaml" (last .)) | fromYaml -}}
{{- (first $crd.spec.versions).schema.openAPIV3Schema.properties.spec.properties | keys | toJson -}}
{{- end -}}

{{- define "hsm.serviceAccount" -}}
{{- $fallback := include "hsm.on" (.Values.serviceAccount).create | empty | ternary "default" (include "hsm.fullname" .) -}}
{{- (.Values.serviceAccount).name | default $fallback -}}
{{- end -}}

{{/* For a switch that is on unless it is set to false. */}}
{{- define "hsm.on" -}}
{{- if ne (toString .) "false" }}true{{ end -}}
{{- end -}}

{{- define "hsm.labels" -}}
app.kubernetes.io/name: {{ include "hsm.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | trunc 63 }}
{{- end -}}

{{/* A Deployment's selector can't change, so this must stay the Go chart's. */}}
{{- define "hsm.selector" -}}
app.kubernetes.io/name: {{ include "hsm.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
control-plane: controller-manager
{{- end -}}

{{/* Takes the root, and a block with `namespace` and `labels`. */}}
{{- define "hsm.placement" -}}
{{- $root := first . -}}
{{- $block := last . -}}
namespace: {{ $block.namespace | default $root.Release.Namespace | quote }}
labels:
  {{- include "hsm.labelsWith" (list $root $block.labels) | nindent 2 }}
{{- end -}}

{{/* Takes the root and further labels, which `--set` may have made numbers. */}}
{{- define "hsm.labelsWith" -}}
{{- $labels := include "hsm.labels" (first .) | fromYaml -}}
{{- range $key, $value := last . }}{{ $_ := set $labels $key (toString $value) }}{{ end -}}
{{- toYaml $labels -}}
{{- end -}}

{{/* Takes the root and one of image, agentImage and discoveryImage. */}}
{{- define "hsm.image" -}}
{{- $root := first . -}}
{{- $key := last . -}}
{{- $own := get $root.Values $key | default dict -}}
{{- $repository := $own.repository | default ($root.Values.image).repository | required "image.repository is empty; name the image that you built (docs/install.md)" -}}
{{- $tag := $own.tag | default ($root.Values.image).tag | default "" -}}
{{- /* YAML reads a tag like 20260101 as a float. */ -}}
{{- $tag = kindIs "float64" $tag | ternary (int64 $tag) $tag | toString -}}
{{- $image := printf "%s:%s" $repository ($tag | default $root.Chart.AppVersion) -}}

{{- $go := and (regexMatch `^v?0\.12\.` $tag) (semverCompare "<0.12.0-0" $root.Chart.Version) -}}
{{- $running := lookup "apps/v1" "Deployment" $root.Release.Namespace (include "hsm.operator" $root) -}}
{{- range dig "spec" "template" "spec" "containers" list $running -}}
  {{- $words := concat (.command | default list) (.args | default list) | join " " -}}
  {{- if regexMatch "--mode[= ]manager" $words -}}
    {{- $sameRepository := hasPrefix (print $repository ":") .image -}}
    {{- $go = or $go (eq .image $image) (contains (print "-image=" $image " ") (print $words " ")) (and $sameRepository (not $tag)) -}}
  {{- end -}}
{{- end -}}
{{- if $go -}}
  {{- fail (printf "%s (%s) still names the Go operator's image, which this chart can't run. Set image.repository and image.tag to this operator's, and empty the repository and tag of agentImage and discoveryImage" $key $image) -}}
{{- end -}}
{{- $image -}}
{{- end -}}
