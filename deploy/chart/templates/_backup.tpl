{{/* Kubernetes allows a CronJob's name 52 characters. */}}
{{- define "hsm.backup" -}}
{{ include "hsm.fullname" . | trunc 45 | trimSuffix "-" }}-backup
{{- end -}}

{{/*
The recipients, as a JSON list. An item may be a whole file of them, with comments. No refusal
quotes a line, as it may be a private key.
*/}}
{{- define "hsm.backupRecipients" -}}
{{- $given := (.Values.backup).recipients | default list -}}
{{- $text := kindIs "string" $given | ternary (list $given) $given | join "\n" | replace "\ufeff" "" -}}
{{- if regexMatch `AGE-SECRET-KEY-|AGE-PLUGIN-|PRIVATE KEY|PuTTY-User-Key-File` $text -}}
  {{- fail "backup.recipients holds a private key, which must stay out of the cluster. Give its public key: what `age-keygen -y KEY_FILE` prints, or an SSH key's .pub file" -}}
{{- end -}}
{{- $recipients := list -}}
{{- range regexSplit `[\r\n]+` $text -1 -}}
  {{- $line := trim . -}}
  {{- if regexMatch `^(age1[0-9a-z+._-]+|ssh-(ed25519|rsa) +[0-9A-Za-z+/=]+( .*)?)$` $line -}}
    {{- /* An SSH key's comment is any text, and Kubernetes would expand a $(NAME) in it. */ -}}
    {{- $recipients = append $recipients (regexSplit ` +` $line 3 | chunk 2 | first | join " ") -}}
  {{- else if and $line (not (hasPrefix "#" $line)) -}}
    {{- fail (printf "backup.recipients: key number %d is no public key of age (age1…), of a plugin (age1NAME1…) or of SSH (ssh-ed25519 or ssh-rsa). Give one key in each item or line" (len $recipients | add1)) -}}
  {{- end -}}
{{- end -}}
{{- if and $given (not $recipients) -}}
  {{- fail "backup.recipients holds no key. Give a public key, or leave it out to make no backups" -}}
{{- end -}}
{{- toJson $recipients -}}
{{- end -}}

{{/* Takes the schedule. Gives the longest time between two runs, and two hours for the run. */}}
{{- define "hsm.backupMaxAgeHours" -}}
{{- if regexMatch `^(@(hourly|daily|midnight)|\S+ +\S+ +[*?] +\* +[*?])$` . -}}26
{{- else if regexMatch `^(@weekly|\S+ +\S+ +[*?] +\* +\S+)$` . -}}170
{{- else if regexMatch `^(@monthly|\S+ +\S+ +\S+ +\* +\S+)$` . -}}746
{{- else -}}
  {{- fail "backup.schedule is no daily, weekly or monthly schedule in cron's five fields. Correct it, or say in backup.maxAgeHours when a backup is overdue" -}}
{{- end -}}
{{- end -}}

{{/* Takes the root, and what the container has beside its image and its confinement. */}}
{{- define "hsm.backupPod" -}}
{{- $root := first . -}}
{{- $backup := $root.Values.backup -}}
{{- $claim := dict "persistentVolumeClaim" (dict "claimName" (include "hsm.backup" $root)) -}}
{{- $pod := dict
  "runAsNonRoot" true
  "seccompProfile" (dict "type" "RuntimeDefault")
  "fsGroup" 65532
  "fsGroupChangePolicy" "OnRootMismatch" -}}
{{- /* OpenShift picks the group itself, and refuses ours. */ -}}
{{- if $root.Capabilities.APIVersions.Has "security.openshift.io/v1" }}{{ $_ := unset $pod "fsGroup" }}{{ end -}}
restartPolicy: Never
serviceAccountName: {{ include "hsm.backup" $root }}
securityContext:
  {{- mergeOverwrite $pod ($backup.podSecurityContext | default dict) | toYaml | nindent 2 }}
{{- with $root.Values.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $backup.nodeSelector | default $root.Values.nodeSelector }}
nodeSelector:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $backup.tolerations | default $root.Values.tolerations }}
tolerations:
  {{- toYaml . | nindent 2 }}
{{- end }}
containers:
  - name: backup
    image: {{ include "hsm.image" (list $root "image") | quote }}
    imagePullPolicy: {{ ($root.Values.image).pullPolicy | default "IfNotPresent" }}
    command: [/usr/local/bin/kubectl-hsm]
    {{- last . | toYaml | nindent 4 }}
    terminationMessagePolicy: FallbackToLogsOnError
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: { drop: [ALL] }
    resources:
      {{- $resources := dict "requests" (dict "cpu" "10m" "memory" "64Mi") "limits" (dict "cpu" "500m" "memory" "512Mi") }}
      {{- $backup.resources | default $resources | toYaml | nindent 6 }}
    volumeMounts:
      - { name: backups, mountPath: /backups }
      - { name: authority, mountPath: /etc/hsm/authority, readOnly: true }
      {{- if $backup.pluginVolume }}
      - { name: plugins, mountPath: /plugins, readOnly: true }
      {{- end }}
      - { name: tmp, mountPath: /tmp }
volumes:
  - {{ merge (dict "name" "backups") ($backup.volume | default $claim) | toJson }}
  - name: authority
    # The Secret's private key stays out of the pod.
    secret:
      secretName: {{ (include "hsm.clusterSpec" $root | fromYaml).certificates.serverSecretName | quote }}
      items: [{ key: ca.crt, path: ca.crt }]
  {{- with $backup.pluginVolume }}
  - {{ merge (dict "name" "plugins") . | toJson }}
  {{- end }}
  - { name: tmp, emptyDir: { medium: Memory } }
{{- end -}}
