{{- if .Values.redis.enabled }}
{{- $this := list $ "redis" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "reconfleet.metadata" $this | nindent 2 }}
spec:
  replicas: 1
  # Two servers behind one Service would each grant a lease on the same key.
  strategy: {type: Recreate}
  {{- include "reconfleet.pod" $this | nindent 2 }}
      automountServiceAccountToken: false
      containers:
        - name: redis
          image: {{ .Values.redis.image | quote }}
          # Nothing is saved: the fleet rebuilds all that Redis holds.
          command: [redis-server]
          args: [--bind, {{ include "reconfleet.bindAddress" $ | quote }}, --port, "6379", --requirepass, $(REDIS_PASSWORD), --save, "", --maxmemory-policy, noeviction]
          env:
            - name: REDIS_PASSWORD
              valueFrom: {secretKeyRef: {name: {{ include "reconfleet.secret" $ }}, key: redis-password}}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: redis}
            periodSeconds: 2
          livenessProbe:
            tcpSocket: {port: redis}
          resources: {{ toJson .Values.redis.resources }}
          {{- include "reconfleet.containerSecurity" $ | nindent 10 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "reconfleet.metadata" $this | nindent 2 }}
spec:
  selector:
    {{- include "reconfleet.selector" $this | nindent 4 }}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
{{- end }}
