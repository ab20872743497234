{{/* Not empty in the one upgrade, from the Go chart, in which Helm would refuse an HSMCluster. */}}
{{- define "hsm.clusterKindUnknown" -}}
{{- if and .Release.IsUpgrade (not (.Capabilities.APIVersions.Has "hsm.j5t.io/v1alpha1/HSMCluster")) }}true{{ end -}}
{{- end -}}

{{/*
Not empty in that upgrade and in the next. That one adopts the object, and Helm may then take it
for being up to date already. The operator's second write takes the mark off.
*/}}
{{- define "hsm.operatorWritesCluster" -}}
{{- if include "hsm.clusterKindUnknown" . -}}true
{{- else if .Release.IsUpgrade -}}
  {{- $live := lookup "hsm.j5t.io/v1alpha1" "HSMCluster" "" (include "hsm.fullname" .) -}}
  {{- dig "metadata" "annotations" "hsm.j5t.io/outside-the-release" "" $live -}}
{{- end -}}
{{- end -}}

{{- define "hsm.clusterSpec" -}}
{{- $tls := .Values.agentTls | default dict -}}
{{- $pullPolicy := (.Values.image).pullPolicy | default "IfNotPresent" -}}
{{- $spec := dict
  "namespace" .Release.Namespace
  "agent" (dict "imagePullPolicy" ((.Values.agentImage).pullPolicy | default $pullPolicy))
  "discovery" (dict "imagePullPolicy" ((.Values.discoveryImage).pullPolicy | default $pullPolicy))
  "certificates" (dict
    "source" (($tls.certManager).enabled | empty | ternary "Operator" "External")
    "caSecretName" ($tls.caSecretName | default "hsm-mtls-ca")
    "agentSecretName" ($tls.serverSecretName | default "hsm-agent-server-tls")
    "clientSecretName" ($tls.clientSecretName | default "hsm-manager-client-tls")
    "nodeSecretName" "hsm-node-server-tls"
    "serverSecretName" "hsm-manager-server-tls"
    "leafValidity" ($tls.leafValidity | default "2160h")
    "renewBefore" ($tls.renewBefore | default "720h")) -}}
{{- with (.Values.csiImage).pullPolicy }}{{ $_ := set $spec "csi" (dict "imagePullPolicy" .) }}{{ end -}}
{{- with .Values.imagePullSecrets }}{{ $_ := set $spec "imagePullSecrets" . }}{{ end -}}
{{- $spec = mergeOverwrite $spec (.Values.cluster | default dict | deepCopy) -}}
{{- if and ($spec.csi).enabled (not (include "hsm.on" (.Values.api).enabled)) -}}
  {{- fail "the CSI plugin needs the API; set api.enabled, or turn cluster.csi.enabled off" -}}
{{- end -}}
{{- if hasKey $spec.certificates "rotation" -}}
  {{- $_ := set $spec.certificates "rotation" (toString $spec.certificates.rotation) -}}
{{- end -}}
{{- toYaml $spec -}}
{{- end -}}

{{- define "hsm.cluster" -}}
apiVersion: hsm.j5t.io/v1alpha1
kind: HSMCluster
metadata:
  name: {{ include "hsm.fullname" . }}
  labels:
    {{- include "hsm.labels" . | nindent 4 }}
spec:
  {{- include "hsm.clusterSpec" . | nindent 2 }}
{{- end -}}

{{/*
The HSMCluster for the operator to write. The annotations let the next upgrade adopt it. Until
then an uninstall does not know it, so it belongs to the ClusterRole, and goes when that does.
*/}}
{{- define "hsm.ensuredCluster" -}}
{{- if and (include "hsm.clusterKindUnknown" .) (not (include "hsm.on" (.Values.crds).install)) -}}
  {{- fail "the kind HSMCluster is unknown and crds.install is false. Set it to true, or first run: kubectl apply --server-side --force-conflicts -f deploy/chart/crds" -}}
{{- end -}}
{{- $cluster := include "hsm.cluster" . | fromYaml -}}
{{- $_ := set $cluster.metadata "annotations" (dict
  "meta.helm.sh/release-name" .Release.Name
  "meta.helm.sh/release-namespace" .Release.Namespace) -}}
{{- if include "hsm.clusterKindUnknown" . -}}
  {{- $_ := set $cluster.metadata.annotations "hsm.j5t.io/outside-the-release" "true" -}}
{{- end -}}
{{- with lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" (print (include "hsm.fullname" .) "-manager-role") -}}
  {{- $owner := dict "apiVersion" .apiVersion "kind" .kind "name" .metadata.name "uid" .metadata.uid -}}
  {{- $_ := set $cluster.metadata "ownerReferences" (list $owner) -}}
{{- end -}}
{{- toJson $cluster -}}
{{- end -}}
