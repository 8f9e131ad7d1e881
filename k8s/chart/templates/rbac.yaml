{{- $needs := .Files.Get "rules.yaml" | fromYaml }}
{{- /* Each component, with the controllers that it runs. */}}
{{- $components := include "reconfleet.workers" $ | fromYaml }}
{{- $_ := set $components "watcher" .Values.controllers }}
{{- if .Values.webhook.enabled }}
{{- $_ := set $components "webhook" (list "lattice") }}
{{- end }}

{{- range $component, $controllers := $components }}
{{- $this := list $ $component }}
{{- $values := get $.Values ($component | camelcase | untitle) }}
{{- $account := include "reconfleet.serviceAccount" $this }}
{{- $part := get $needs (trimPrefix "terraform-" $component) }}
{{- $everywhere := $part.always | default list }}
{{- range $controllers }}
{{- $everywhere = concat $everywhere (get $part . | default list) }}
{{- end }}
{{- $everywhere = concat $everywhere ($values.extraRules | default list) | uniq }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- with $values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- range $kind, $rules := dict "ClusterRole" $everywhere "Role" $part.ownNamespace }}
{{- if $rules }}
{{- $name := include "reconfleet.componentName" $this }}
{{- $metadata := dict "name" $name "namespace" $.Release.Namespace }}
{{- if eq $kind "ClusterRole" }}
{{- $metadata = dict "name" (printf "%s.%s" $name $.Release.Namespace) }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- range $rules }}
  - {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $metadata.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
{{- end }}
