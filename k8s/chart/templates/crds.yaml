{{- /* Not in crds/, which an upgrade ignores. One that someone else installed is left to them. */}}
{{- if not .Values.watchNamespaces }}
{{- range $text := splitList "\n---\n" (.Files.Get "crds.yaml") }}
{{- $crd := fromYaml $text }}
{{- $found := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" $crd.metadata.name }}
{{- $notes := dig "metadata" "annotations" dict $found }}
{{- $owner := list (get $notes "meta.helm.sh/release-name") (get $notes "meta.helm.sh/release-namespace") }}
{{- if or (not $found) (deepEqual $owner (list $.Release.Name $.Release.Namespace)) }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
{{- end }}
