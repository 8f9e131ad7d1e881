{{- if and .Values.priorityClass.create (not .Values.watchNamespaces) (or .Values.redis.enabled .Values.webhook.enabled) }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "reconfleet.priorityClass" $ }}
value: {{ int64 .Values.priorityClass.value }}
description: Without Redis the whole fleet pauses, and without the webhook gated pods cannot start.
{{- end }}
