{{- /* Roles for a team's people and CI jobs. A RoleBinding gives one for a single namespace. */}}
{{- $lattice := has "lattice" .Values.controllers }}
{{- $terraform := has "terraform" .Values.controllers }}
{{- $read := list "get" "list" "watch" }}
{{- $write := list "create" "update" "patch" "delete" }}
{{- $objects := list }}
{{- if $terraform }}
{{- $objects = append $objects (dict "apiGroups" (list "tf.m.upbound.io" "opentofu.m.upbound.io") "resources" (list "workspaces" "providerconfigs")) }}
{{- end }}
{{- if $lattice }}
{{- $objects = append $objects (dict "apiGroups" (list "gateway.networking.k8s.io") "resources" (list "httproutes" "grpcroutes" "tlsroutes")) }}
{{- end }}
{{- $roles := list "viewer" "editor" "approver" }}
{{- if $terraform }}
{{- $roles = append $roles "planner" }}
{{- end }}

{{- range $namespace := .Values.watchNamespaces | default (list "") }}
{{- range $role := $roles }}
{{- $name := include "reconfleet.componentName" (list $ $role) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if $namespace }}Role{{ else }}ClusterRole{{ end }}
metadata:
  name: {{ $name }}.{{ $.Release.Namespace }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
rules:
  {{- range $objects }}
  - {{ merge (dict "verbs" (concat $read (ternary $write list (eq $role "editor")))) . | toJson }}
  {{- end }}
  - {apiGroups: [reconfleet.io], resources: [approvals, workspaceruns, workspaceplans], verbs: {{ toJson $read }}}
  - {apiGroups: [""], resources: [events], verbs: {{ toJson $read }}}
  {{- if eq $role "approver" }}
  - {apiGroups: [reconfleet.io], resources: [approvals], verbs: [patch]}
  {{- else if eq $role "planner" }}
  - {apiGroups: [reconfleet.io], resources: [workspaceplans], verbs: [create, delete]}
  {{- end }}
{{- end }}
{{- end }}
