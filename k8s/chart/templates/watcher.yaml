{{- $this := list $ "watcher" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "reconfleet.metadata" $this | nindent 2 }}
spec:
  replicas: {{ .Values.watcher.replicas }}
  {{- include "reconfleet.pod" $this | nindent 2 }}
      serviceAccountName: {{ include "reconfleet.serviceAccount" $this }}
      containers:
        - args: [reconfleet, watch{{ if .Values.enableWorkspaceSharding }}, --enable-workspace-sharding{{ end }}]
          {{- include "reconfleet.container" $this | nindent 10 }}
          env:
            {{- include "reconfleet.env" (list $ (dict "METRICS_PORT" 8080 "HEALTH_PORT" 8081)) | trim | nindent 12 }}
            {{- include "reconfleet.redisUrl" $ | nindent 12 }}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
          {{- include "reconfleet.probes" $ | nindent 10 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
---
{{ include "reconfleet.disruptionBudget" $this }}
