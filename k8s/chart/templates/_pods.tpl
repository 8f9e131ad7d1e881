{{/* The top of a Deployment's spec, down to the fields that every pod shares. */}}
{{- define "reconfleet.pod" -}}
{{- $ := first . -}}
{{- $values := get $.Values (last . | camelcase | untitle) -}}
selector:
  matchLabels:
    {{- include "reconfleet.selector" . | nindent 4 }}
template:
  metadata:
    labels:
      {{- merge (include "reconfleet.selector" . | fromYaml) ($values.podLabels | default dict) $.Values.podLabels | toYaml | nindent 6 }}
    annotations:
      {{- /* A pod reads its Secret once, so it must be replaced when Redis moves. */}}
      checksum/redis: {{ list $.Values.redis.url $.Values.existingSecret | toJson | sha256sum | quote }}
    {{- with merge dict ($values.podAnnotations | default dict) $.Values.podAnnotations }}
      {{- toYaml . | nindent 6 }}
    {{- end }}
  spec:
    # A Service named "redis" or "flower" would otherwise set REDIS_PORT or FLOWER_PORT.
    enableServiceLinks: false
    securityContext:
      runAsNonRoot: true
      runAsUser: 65532
      runAsGroup: 65532
      seccompProfile: {type: RuntimeDefault}
    topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            {{- include "reconfleet.selector" . | nindent 12 }}
    {{- with $.Values.image.pullSecrets }}
    imagePullSecrets: {{ toJson . }}
    {{- end }}
    {{- range $field := list "nodeSelector" "tolerations" "affinity" }}
    {{- with get $values $field | default (get $.Values $field) }}
    {{ $field }}: {{ toJson . }}
    {{- end }}
    {{- end }}
    {{- $critical := and $.Values.priorityClass.create (not $.Values.watchNamespaces) (has (last .) (list "redis" "webhook")) }}
    {{- with $values.priorityClassName | default $.Values.priorityClassName | default (ternary (include "reconfleet.priorityClass" $) "" $critical) }}
    priorityClassName: {{ quote . }}
    {{- end }}
{{- end }}

{{- define "reconfleet.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* The fields that every container of our own image shares. */}}
{{- define "reconfleet.container" -}}
{{- $ := first . -}}
{{- $values := get $.Values (last . | camelcase | untitle) -}}
{{- /* The Terraform controller finds its own container by the name "worker". */ -}}
name: {{ last . | trimPrefix "terraform-" }}
{{- $image := merge dict ($values.image | default dict) $.Values.image }}
image: "{{ $image.repository }}:{{ $image.tag | default $.Chart.AppVersion }}"
imagePullPolicy: {{ $image.pullPolicy }}
resources: {{ toJson $values.resources }}
terminationMessagePolicy: FallbackToLogsOnError
{{ include "reconfleet.containerSecurity" . }}
{{- with concat $.Values.envFrom ($values.envFrom | default list) }}
envFrom: {{ toJson . }}
{{- end }}
{{- end }}

{{/* Takes $. */}}
{{- define "reconfleet.bindAddress" -}}
{{ .Values.env.BIND_ADDRESS | default "0.0.0.0" }}
{{- end }}

{{/* Takes (list $ settings), where settings are the component's own. */}}
{{- define "reconfleet.env" -}}
{{- $ := first . -}}
{{- $settings := dict
  "BIND_ADDRESS" (include "reconfleet.bindAddress" $)
  "CONTROLLERS" (join "," $.Values.controllers)
  "WATCH_NAMESPACES" (join "," $.Values.watchNamespaces)
  "REGION" $.Values.awsRegion
  "CLUSTER_NAME" $.Values.clusterName
  "CLUSTER_VPC_ID" $.Values.clusterVpcId
-}}
{{- range $name, $value := mergeOverwrite $settings (deepCopy $.Values.env) (last .) }}
{{- if ne (toString $value) "" }}
- name: {{ $name | quote }}
  {{- /* toJson keeps 1000000 from becoming 1e+06. */}}
  value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
{{- end }}
{{- end }}
- name: POD_NAME
  valueFrom: {fieldRef: {fieldPath: metadata.name}}
- name: POD_NAMESPACE
  valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
{{- end }}

{{/* Takes $. */}}
{{- define "reconfleet.redisUrl" -}}
- name: REDIS_URL
  valueFrom: {secretKeyRef: {name: {{ include "reconfleet.secret" . }}, key: redis-url}}
{{- end }}

{{/* /healthz fails for a wedged consumer or a silent watch, which only a restart cures. */}}
{{- define "reconfleet.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: health}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 90
livenessProbe:
  httpGet: {path: /healthz, port: health}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: health}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}

{{- define "reconfleet.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "reconfleet.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "reconfleet.selector" . | nindent 6 }}
{{- end }}
