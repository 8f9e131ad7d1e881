{{- range $component, $controllers := include "reconfleet.workers" $ | fromYaml }}
{{- $this := list $ $component }}
{{- $values := get $.Values ($component | camelcase | untitle) }}
{{- $terraform := has "terraform" $controllers }}
{{- /* More replicas do nothing for Workspaces that are not sharded. */}}
{{- $onlyTerraform := and $terraform (eq (len $controllers) 1) }}
{{- $scaled := and $.Values.keda.enabled (or $.Values.enableWorkspaceSharding (not $onlyTerraform)) }}
{{- $settings := dict "CONTROLLERS" (join "," $controllers) "METRICS_PORT" 8080 "HEALTH_PORT" 8081 }}
{{- $settings = merge $settings $values.env }}
{{- if has "lattice" $controllers }}
{{- $_ := set $settings "ROUTE_MAX_CONCURRENT_RECONCILES" $.Values.routeMaxConcurrentReconciles }}
{{- end }}
{{- if $terraform }}
{{- $_ := set $settings "WORKSPACE_MAX_CONCURRENT_RECONCILES" $.Values.workspaceMaxConcurrentReconciles }}
{{- $_ := set $settings "XP_TF_DIR" "/tf" }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "reconfleet.metadata" $this | nindent 2 }}
spec:
  {{- if not $scaled }}
  replicas: {{ $values.replicas }}
  {{- else }}
  {{- /* Without the field, the upgrade that turns KEDA on would leave one replica. */}}
  {{- with lookup "apps/v1" "Deployment" $.Release.Namespace (include "reconfleet.componentName" $this) }}
  replicas: {{ .spec.replicas | default (max 1 $values.replicas) }}
  {{- end }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  {{- include "reconfleet.pod" $this | nindent 2 }}
      serviceAccountName: {{ include "reconfleet.serviceAccount" $this }}
      terminationGracePeriodSeconds: {{ $values.terminationGracePeriodSeconds }}
      containers:
        - args: [reconfleet, worker]
          {{- include "reconfleet.container" $this | nindent 10 }}
          env:
            {{- include "reconfleet.env" (list $ $settings) | trim | nindent 12 }}
            {{- include "reconfleet.redisUrl" $ | nindent 12 }}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
          {{- include "reconfleet.probes" $ | nindent 10 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $terraform }}
            - {name: home, mountPath: /home/reconfleet}
            - {name: tf, mountPath: /tf}
            {{- end }}
            {{- range $values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if $terraform }}
        - {name: home, emptyDir: {}}
        - {name: tf, emptyDir: {}}
        {{- end }}
        {{- range $values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
---
{{ include "reconfleet.disruptionBudget" $this }}
{{- if $scaled }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "reconfleet.metadata" $this | nindent 2 }}
spec:
  scaleTargetRef:
    name: {{ include "reconfleet.componentName" $this }}
  # Never zero: workers also run the timer that wakes keys.
  minReplicaCount: {{ max 1 $values.replicas }}
  maxReplicaCount: {{ max $values.replicas $.Values.keda.maxReplicas }}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ $.Values.keda.prometheusAddress | quote }}
        threshold: {{ $.Values.keda.waitingKeysPerReplica | quote }}
        {{- $kinds := "" }}
        {{- if $onlyTerraform }}
        {{- $kinds = `,name="workspace"` }}
        {{- else if not (and $terraform $.Values.enableWorkspaceSharding) }}
        {{- $kinds = `,name!="workspace"` }}
        {{- end }}
        query: 'sum(max by (name) (workqueue_depth{job="reconfleet",namespace="{{ $.Release.Namespace }}"{{ $kinds }}}))'
{{- end }}
{{- end }}
