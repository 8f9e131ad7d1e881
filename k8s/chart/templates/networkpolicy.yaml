{{- if .Values.networkPolicy.enabled }}
{{- /* Egress is open: AWS, the API server and whatever a Workspace reaches have no fixed address. */}}
{{- $fleet := dict "matchLabels" (dict "app.kubernetes.io/name" "reconfleet" "app.kubernetes.io/instance" .Release.Name) -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "reconfleet.name" $ }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  podSelector: {{ toJson $fleet }}
  policyTypes: [Ingress]
  # A named port matches only the pods that declare it.
  ingress:
    - ports: [{port: redis}]
      from:
        - podSelector: {{ toJson $fleet }}
    {{- with .Values.networkPolicy.metricsFrom }}
    - ports: [{port: metrics}]
      from: {{ toJson . }}
    {{- end }}
    {{- with .Values.networkPolicy.flowerFrom }}
    - ports: [{port: http}]
      from: {{ toJson . }}
    {{- end }}
    {{- if .Values.webhook.enabled }}
    # The API server is no pod, so no selector can name it.
    - ports: [{port: webhook}]
    {{- end }}
{{- end }}
