{{- if .Values.webhook.enabled }}
{{- $this := list $ "webhook" }}
{{- $name := include "reconfleet.componentName" $this }}
{{- $host := printf "%s.%s.svc" $name .Release.Namespace }}
{{- $issuer := .Values.webhook.issuerRef }}
{{- $secret := ternary $name (printf "%s-issued" $name) (empty $issuer) }}
{{- $tls := dict }}
{{- if $issuer -}}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "reconfleet.metadata" $this | nindent 2 }}
spec:
  secretName: {{ $secret }}
  dnsNames: [{{ $host }}]
  issuerRef: {{ toJson $issuer }}
{{- else }}
{{- /* The certificate is kept across upgrades, so that old and new pods are trusted alike. */}}
{{- $tls = (lookup "v1" "Secret" .Release.Namespace $name).data }}
{{- if not $tls }}
{{- $authority := genCA "reconfleet authority" 3650 }}
{{- $leaf := genSignedCert $name nil (list $host) 3650 $authority }}
{{- $tls = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $leaf.Cert) "tls.key" (b64enc $leaf.Key) }}
{{- end -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "reconfleet.metadata" $this | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- toYaml $tls | nindent 2 }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "reconfleet.metadata" $this | nindent 2 }}
spec:
  replicas: {{ .Values.webhook.replicas }}
  {{- include "reconfleet.pod" $this | nindent 2 }}
      serviceAccountName: {{ include "reconfleet.serviceAccount" $this }}
      containers:
        - args: [reconfleet, webhook, --port, "9443", --cert-dir, /etc/webhook]
          {{- include "reconfleet.container" $this | nindent 10 }}
          env:
            {{- /* Readiness gates alone must not depend on loading anyone's own controllers. */}}
            {{- $settings := ternary (dict "CONTROLLERS" "lattice") dict (empty .Values.webhook.validate) }}
            {{- include "reconfleet.env" (list $ $settings) | trim | nindent 12 }}
          ports:
            - {name: webhook, containerPort: 9443}
          startupProbe:
            tcpSocket: {port: webhook}
            periodSeconds: 2
            failureThreshold: 90
          readinessProbe:
            tcpSocket: {port: webhook}
            periodSeconds: 2
          livenessProbe:
            tcpSocket: {port: webhook}
          volumeMounts:
            - {name: certificate, mountPath: /etc/webhook, readOnly: true}
      volumes:
        - name: certificate
          secret: {secretName: {{ $secret }}}
---
{{ include "reconfleet.disruptionBudget" $this }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "reconfleet.metadata" $this | nindent 2 }}
spec:
  selector:
    {{- include "reconfleet.selector" $this | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
{{- $paths := dict }}
{{- if has "lattice" .Values.controllers }}
{{- $_ := set $paths "Mutating" "/mutate-pod" }}
{{- end }}
{{- if .Values.webhook.validate }}
{{- $_ := set $paths "Validating" "/validate" }}
{{- end }}
{{- range $sort, $path := $paths }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $sort }}WebhookConfiguration
metadata:
  name: {{ $name }}.{{ $.Release.Namespace }}
  {{- if $issuer }}
  annotations:
    cert-manager.io/inject-ca-from: {{ $.Release.Namespace }}/{{ $name }}
  {{- end }}
webhooks:
  - admissionReviewVersions: [v1]
    sideEffects: None
    # A pod let in without its gate would be counted ready before Lattice can reach it, and an
    # object let in unchecked could break a rule.
    failurePolicy: Fail
    clientConfig:
      {{- with get $tls "ca.crt" }}
      caBundle: {{ . }}
      {{- end }}
      service: {name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}, path: {{ $path }}}
    {{- if eq $sort "Mutating" }}
    name: pod-readiness-gate.reconfleet.io
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    namespaceSelector:
      matchLabels:
        application-networking.k8s.aws/pod-readiness-gate-inject: enabled
    # The webhook's own pods must be able to start while it is down.
    objectSelector:
      matchExpressions:
        - {key: app.kubernetes.io/name, operator: NotIn, values: [reconfleet]}
    {{- else }}
    name: validate.reconfleet.io
    rules:
      {{- range $.Values.webhook.validate }}
      - apiGroups: [{{ dir . | dir | trimAll "." | quote }}]
        apiVersions: [{{ dir . | base }}]
        resources: [{{ base . | quote }}]
        operations: [CREATE, UPDATE]
        scope: {{ empty $.Values.watchNamespaces | ternary "*" "Namespaced" | quote }}
      {{- end }}
    {{- with $.Values.watchNamespaces }}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
    {{- end }}
    {{- end }}
{{- end }}
{{- end }}
