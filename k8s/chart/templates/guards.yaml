{{- /* Changes that would harm what already runs. `helm template` sees no cluster, and skips them. */ -}}
{{- $account := "" }}
{{- range $component, $controllers := include "reconfleet.workers" $ | fromYaml }}
{{- if has "terraform" $controllers }}
{{- $account = include "reconfleet.serviceAccount" (list $ $component) }}
{{- end }}
{{- end }}

{{- range $pod := (lookup "v1" "Pod" .Release.Namespace "").items }}
{{- $labels := $pod.metadata.labels | default dict }}
{{- $live := not (has $pod.status.phase (list "Succeeded" "Failed")) }}
{{- if and $live (eq (get $labels "app.kubernetes.io/name") "reconfleet") }}
{{- $release := get $labels "app.kubernetes.io/instance" }}
{{- $component := get $labels "app.kubernetes.io/component" }}
{{- if eq $release $.Release.Name }}
{{- range $container := $pod.spec.containers }}
{{- range $container.env }}
{{- if and (eq .name "XP_TF_DIR") (ne $pod.spec.serviceAccountName $account) }}
{{- fail (printf "The pod %s runs Workspaces as the ServiceAccount %s. This change takes its rights away, so an apply could not save its state. First upgrade with nothing changed but %s.replicas=0 and KEDA off (Helm 4 may need --force-conflicts), and wait for its pods to end." $pod.metadata.name $pod.spec.serviceAccountName ($component | camelcase | untitle)) }}
{{- end }}
{{- end }}
{{- end }}
{{- else if and $.Release.IsInstall (eq $component "watcher") (not $pod.metadata.deletionTimestamp) }}
{{- fail (printf "The release %s has watchers in this namespace. Only one watcher of a namespace leads, so install this release in another." $release) }}
{{- end }}
{{- end }}
{{- end }}

{{- range $component := list "watcher" "worker" "terraform-worker" "webhook" "flower" }}
{{- if not (dig "serviceAccount" "create" true (get $.Values ($component | camelcase | untitle))) }}
{{- $name := include "reconfleet.serviceAccount" (list $ $component) }}
{{- $notes := dig "metadata" "annotations" dict (lookup "v1" "ServiceAccount" $.Release.Namespace $name) }}
{{- if and (eq (get $notes "meta.helm.sh/release-name") $.Release.Name) (not (get $notes "helm.sh/resource-policy")) }}
{{- fail (printf "This release made the ServiceAccount %s, so create=false would delete it. First run: kubectl -n %s annotate serviceaccount %s helm.sh/resource-policy=keep" $name $.Release.Namespace $name) }}
{{- end }}
{{- end }}
{{- end }}
