{{- define "gpucloud.image" }}{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}{{ end }}

{{- /* Takes the chart's context as `root`, and the pod's `user`. */}}
{{- define "gpucloud.pod" -}}
enableServiceLinks: false # the Service's variables would begin with GPUCLOUD_ too
securityContext:
  runAsNonRoot: true
  runAsUser: {{ int .user }}
  fsGroup: {{ int .user }}
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with .root.Values }}
imagePullSecrets: {{ toJson .image.pullSecrets }}
nodeSelector: {{ toJson .nodeSelector }}
tolerations: {{ toJson .tolerations }}
priorityClassName: {{ quote .priorityClassName }}
{{- end }}
{{- end }}

{{- define "gpucloud.unprivileged" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "gpucloud.program" -}}
image: {{ include "gpucloud.image" . | quote }}
{{- with .Values.image.pullPolicy }}
imagePullPolicy: {{ quote . }}
{{- end }}
{{ include "gpucloud.unprivileged" . }}
{{- end }}

{{- /* The claim that holds the artifacts, if one does. */}}
{{- define "gpucloud.claim" }}
{{- $own := and .Values.evaluation.enabled (not .Values.artifacts.bucket) (not .Values.readOnly) }}
{{- .Values.artifacts.claim | default (ternary "gpucloud-artifacts" "" $own) }}
{{- end }}

{{- /* Not empty if the workers use the artifact store, to collect it or to save logs in it. */}}
{{- define "gpucloud.workersUseStore" }}
{{- if .Values.artifacts.collectOnWorkers }}true{{ end }}
{{- range $name, $value := .Values.settings }}
{{- if and (eq (upper $name | trimPrefix "GPUCLOUD_") "SAVE_LOGS") (has (toString $value | lower) (list "true" "1")) }}true{{ end }}
{{- end }}
{{- end }}

{{- /* Each of these three is the items of a list. */}}
{{- define "gpucloud.volumes" -}}
- {name: tmp, emptyDir: {}}
{{- with .Values.trustedCAs }}
{{- if .configMap }}
- {name: trusted-cas, configMap: {name: {{ quote .configMap }}, items: [{key: {{ quote .key }}, path: ca.crt}]}}
{{- end }}
{{- end }}
{{- range .Values.extraVolumes }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- define "gpucloud.mounts" -}}
- {name: tmp, mountPath: /tmp}
{{- if .Values.trustedCAs.configMap }}
- {name: trusted-cas, mountPath: /etc/gpucloud/trusted, readOnly: true}
{{- end }}
{{- range .Values.extraVolumeMounts }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- /* Each client library takes one file in place of the public authorities, so the file must hold those too. */}}
{{- define "gpucloud.initContainers" -}}
{{- if .Values.trustedCAs.configMap -}}
- name: trust
  command: [sh, -ec, 'cat "`python -m certifi`" /etc/gpucloud/trusted/ca.crt > /tmp/ca-bundle.crt']
  {{- include "gpucloud.program" . | nindent 2 }}
  resources: {{ toJson .Values.web.resources }}
  volumeMounts: {{- include "gpucloud.mounts" . | nindent 4 }}
{{- end }}
{{- end }}

{{- define "gpucloud.container" -}}
{{- $host := required "set host to the name by which browsers reach the console" .Values.host }}
{{- $service := "gpucloud.gpucloud-system.svc" }}
{{- $settings := dict
  "INSTALLATION_ID" (required "set installationId to a name for this installation" .Values.installationId)
  "STATE" "/tmp/state"
  "URL" (print (ternary "https://" "http://" .Values.https) $host)
  "HTTPS" .Values.https
  "ALLOWED_HOSTS" (print $host "," $service ",$(POD_IP),[$(POD_IP)]")
  "JOB_URL" (print "http://" $service)
  "CODE_IMAGE" (include "gpucloud.image" .)
  "ARTIFACTS" (.Values.artifacts.bucket | default "/artifacts")
  "LOG_FORMAT" "json"
  "WORKER_PROBE_HOST" "*"
  "WORKER_PROBE_PORT" 8000 }}
{{- if .Values.artifacts.collectOnWorkers }}{{ $_ := set $settings "COLLECT_ON" "worker" }}{{ end }}
{{- if .Values.evaluation.enabled }}{{ $_ := set $settings "FAILURE_WAIT" 5 }}{{ end }}
{{- if .Values.trustedCAs.configMap }}{{ $_ := set $settings "CODE_CA_FILE" "/etc/gpucloud/trusted/ca.crt" }}{{ end }}
{{- if and .Values.rights.exec (not .Values.readOnly) }}
{{- $_ := set $settings "EXEC_NAMESPACES" (kindIs "bool" .Values.rights.exec | ternary "*" (join "," .Values.rights.exec)) }}
{{- end }}
{{- $secret := ternary "gpucloud-evaluation" .Values.secret .Values.evaluation.enabled }}
{{- include "gpucloud.program" . }}
envFrom:
  - secretRef: {name: {{ quote .Values.secret }}, optional: {{ .Values.evaluation.enabled }}}
env:
  - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
  {{- /* By name too: without one of these a pod would quietly make its own, and lose it. */}}
  {{- range list "DATABASE_URL" "REDIS_URL" "SECRET_KEY" }}
  - {name: GPUCLOUD_{{ . }}, valueFrom: {secretKeyRef: {name: {{ quote $secret }}, key: GPUCLOUD_{{ . }}}}}
  {{- end }}
  {{- range $name, $value := .Values.settings }}{{ $_ := set $settings (upper $name | trimPrefix "GPUCLOUD_") $value }}{{ end }}
  {{- range $name, $value := $settings }}
  - {name: GPUCLOUD_{{ $name }}, value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}}
  {{- end }}
  {{- if .Values.trustedCAs.configMap }}
  {{- range list "SSL_CERT_FILE" "REQUESTS_CA_BUNDLE" "AWS_CA_BUNDLE" }}
  - {name: {{ . }}, value: /tmp/ca-bundle.crt}
  {{- end }}
  {{- end }}
  {{- range .Values.extraEnv }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
