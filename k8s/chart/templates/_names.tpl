{{/* Unless it says otherwise, a template takes (list $ component). */}}

{{/* Takes $. */}}
{{- define "reconfleet.name" -}}
{{- if contains "reconfleet" .Release.Name -}}
{{ .Release.Name | trunc 45 | trimSuffix "-" }}
{{- else -}}
{{ .Release.Name | trunc 34 | trimSuffix "-" }}-reconfleet
{{- end -}}
{{- end }}

{{- define "reconfleet.componentName" -}}
{{ include "reconfleet.name" (first .) }}-{{ last . }}
{{- end }}

{{- define "reconfleet.selector" -}}
app.kubernetes.io/name: reconfleet
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "reconfleet.metadata" -}}
name: {{ include "reconfleet.componentName" . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "reconfleet.selector" . | nindent 2 }}
{{- end }}

{{- define "reconfleet.serviceAccount" -}}
{{- $values := get (first .).Values (last . | camelcase | untitle) -}}
{{ $values.serviceAccount.name | default (include "reconfleet.componentName" .) }}
{{- end }}

{{/* Takes $. */}}
{{- define "reconfleet.secret" -}}
{{ .Values.existingSecret | default (include "reconfleet.name" .) }}
{{- end }}

{{/* Takes $. A PriorityClass has no namespace, so its name has the release's. */}}
{{- define "reconfleet.priorityClass" -}}
{{ include "reconfleet.name" . }}-critical.{{ .Release.Namespace }}
{{- end }}

{{/* Takes $. Maps each worker Deployment to the controllers that it runs, as YAML. */}}
{{- define "reconfleet.workers" -}}
{{- $controllers := .Values.controllers }}
{{- if .Values.terraformWorker.enabled }}
{{- $controllers = without $controllers "terraform" }}
terraform-worker: [terraform]
{{- end }}
{{- with $controllers }}
worker: {{ toJson . }}
{{- end }}
{{- end }}
