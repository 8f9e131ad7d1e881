{{- if not .Values.existingSecret }}
{{- $name := include "reconfleet.secret" $ }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
{{- $password := get $kept "redis-password" | b64dec | default (randAlphaNum 32) }}
{{- $login := get $kept "flower-basic-auth" | b64dec | default (printf "admin:%s" (randAlphaNum 32)) }}
{{- $host := printf "%s.%s.svc" (include "reconfleet.componentName" (list $ "redis")) .Release.Namespace -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
data:
  redis-url: {{ .Values.redis.url | default (printf "redis://:%s@%s:6379/0" $password $host) | b64enc }}
  redis-password: {{ b64enc $password }}
  flower-basic-auth: {{ b64enc $login }}
{{- end }}
