{{- $accounts := dict "web" "gpucloud-web" "worker" "gpucloud" }}
{{- $wanted := ternary (dict "always" true) (merge (dict "always" true "writing" true) .Values.rights) .Values.readOnly }}
{{- /* `--set rights.exec={}` gives one empty name, which below would stand for the whole cluster. */}}
{{- range $right, $given := $wanted }}
{{- if kindIs "slice" $given }}{{ $_ := set $wanted $right (compact $given) }}{{ end }}
{{- end }}
{{- range $who, $account := $accounts }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  namespace: gpucloud-system
  annotations: {{ toJson (get $.Values $who).serviceAccountAnnotations }}
{{- $rules := dict }}
{{- range $grant := $.Files.Get "rights.yaml" | fromYamlArray }}
{{- if and (has $who $grant.who) (get $wanted $grant.when) }}
{{- $places := $grant.namespaces | default (list "") }}
{{- if kindIs "string" $places }}{{ $places = get $wanted $places }}{{ end }}
{{- if and (eq $grant.when "exec") (kindIs "bool" $places) }}{{ $places = list "" }}{{ end }}
{{- if not (kindIs "slice" $places) }}{{ fail (print "rights." $grant.when " must be a list of namespaces") }}{{ end }}
{{- range $place := $places }}
{{- $_ := set $rules $place (concat (get $rules $place | default list) $grant.rules) }}
{{- end }}
{{- end }}
{{- end }}
{{- range $place, $granted := $rules }}
{{- $kind := empty $place | ternary "ClusterRole" "Role" }}
{{- $metadata := dict "name" (print "gpucloud-" $who) }}
{{- if $place }}{{ $_ := set $metadata "namespace" $place }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ toJson $metadata }}
rules: {{- toYaml $granted | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $metadata.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: gpucloud-system}
{{- end }}
{{- end }}
{{- if get $wanted "repair" }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: gpucloud-repair
  labels: {pod-security.kubernetes.io/enforce: privileged}
{{- end }}
