{{- if .Values.networkPolicy.enabled }}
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
{{- range $component, $controllers := include "reconfleet.workers" $ | fromYaml }}
{{- if and (has "terraform" $controllers) (not $.Values.networkPolicy.allowInstanceMetadata) }}
---
# Instance metadata gives the node's AWS role to whoever asks, a team's module included.
# All other egress is open: AWS, the API server and what a Workspace reaches have no fixed address.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "reconfleet.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "reconfleet.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Egress]
  egress:
    - to:
        - namespaceSelector: {}
        - ipBlock: {cidr: 0.0.0.0/0, except: [169.254.169.254/32]}
        - ipBlock: {cidr: "::/0", except: ["fd00:ec2::254/128"]}
{{- end }}
{{- end }}
{{- end }}
