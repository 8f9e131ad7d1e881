{{- $needs := .Files.Get "rules.yaml" | fromYaml }}
{{- /* Each component, with the controllers that it runs. */}}
{{- $components := include "reconfleet.workers" $ | fromYaml }}
{{- $_ := set $components "watcher" .Values.controllers }}
{{- if and .Values.flower.enabled .Values.flower.readCluster }}
{{- $_ := set $components "flower" .Values.controllers }}
{{- end }}
{{- if .Values.webhook.enabled }}
{{- $_ := set $components "webhook" .Values.controllers }}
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
{{- /* Pods outlive `helm uninstall`, and an apply needs these rights to save its state. */}}
{{- $kept := dict }}
{{- if and (hasSuffix "worker" $component) (has "terraform" $controllers) }}
{{- $kept = dict "helm.sh/resource-policy" "keep" }}
{{- end }}
{{- if dig "create" true $values.serviceAccount }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- with merge dict ($values.serviceAccount.annotations | default dict) $kept }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- else if $values.serviceAccount.annotations }}
{{- fail (printf "The chart does not create the ServiceAccount %s, so it cannot annotate it. Remove the annotations, or set create." $account) }}
{{- end }}
{{- $name := include "reconfleet.componentName" $this }}
{{- $grants := list }}
{{- $namespaces := $.Values.watchNamespaces | default (list "") }}
{{- if and $.Values.watchNamespaces $kept }}
{{- /* Terraform's state is kept in the fleet's own namespace. */}}
{{- $namespaces = append $namespaces $.Release.Namespace | uniq }}
{{- end }}
{{- range $namespace := $namespaces }}
{{- $metadata := dict "name" (printf "%s.%s" $name $.Release.Namespace) }}
{{- with $namespace }}
{{- $_ := set $metadata "namespace" . }}
{{- end }}
{{- with $kept }}
{{- $_ := set $metadata "annotations" . }}
{{- end }}
{{- $grants = append $grants (list $metadata $everywhere) }}
{{- end }}
{{- $grants = append $grants (list (dict "name" $name "namespace" $.Release.Namespace) $part.ownNamespace) }}
{{- range $grants }}
{{- $metadata := first . }}
{{- $rules := last . }}
{{- $kind := ternary "Role" "ClusterRole" (hasKey $metadata "namespace") }}
{{- if $rules }}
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
