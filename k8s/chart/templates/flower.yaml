{{- if .Values.flower.enabled }}
{{- $this := list $ "flower" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "reconfleet.metadata" $this | nindent 2 }}
spec:
  replicas: 1
  {{- include "reconfleet.pod" $this | nindent 2 }}
      {{- if .Values.flower.readCluster }}
      serviceAccountName: {{ include "reconfleet.serviceAccount" $this }}
      {{- else }}
      automountServiceAccountToken: false
      {{- end }}
      containers:
        - args: [reconfleet, flower, --address, {{ include "reconfleet.bindAddress" $ | quote }}, --port, "5555"]
          {{- include "reconfleet.container" $this | nindent 10 }}
          env:
            {{- include "reconfleet.env" (list $ dict) | trim | nindent 12 }}
            {{- include "reconfleet.redisUrl" $ | nindent 12 }}
            - name: FLOWER_BASIC_AUTH
              valueFrom: {secretKeyRef: {name: {{ include "reconfleet.secret" $ }}, key: flower-basic-auth}}
          ports:
            - {name: http, containerPort: 5555}
          startupProbe:
            httpGet: {path: /healthcheck, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          readinessProbe:
            httpGet: {path: /healthcheck, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthcheck, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "reconfleet.metadata" $this | nindent 2 }}
spec:
  selector:
    {{- include "reconfleet.selector" $this | nindent 4 }}
  ports:
    - {name: http, port: 5555, targetPort: http}
{{- end }}
