{{- /* Mistakes that involve two values, which the schema would report obscurely. */ -}}
{{- with .Values }}
{{- if and .watchNamespaces (has "lattice" .controllers) }}
{{- fail "The lattice controller needs the whole cluster. Remove it from controllers, or empty watchNamespaces." }}
{{- end }}
{{- if and (has "lattice" .controllers) (not .envFrom) }}
{{- range $value, $setting := dict "awsRegion" "REGION" "clusterName" "CLUSTER_NAME" "clusterVpcId" "CLUSTER_VPC_ID" }}
{{- if not (or (get $.Values $value) (get $.Values.env $setting)) }}
{{- fail (printf "The lattice controller needs %s. Set it, or remove lattice from controllers." $value) }}
{{- end }}
{{- end }}
{{- end }}
{{- if and .redis.url (or .redis.enabled .existingSecret) }}
{{- fail "redis.url would not be used. Set redis.enabled=false, and leave existingSecret empty." }}
{{- end }}
{{- if and .redis.url (has "terraform" .controllers) (not (regexMatch ":[^/@]+@" .redis.url)) }}
{{- fail "redis.url has no password, and a Workspace's module can reach whatever a worker can. Give Redis one, as redis://:PASSWORD@HOST." }}
{{- end }}
{{- if not (or .redis.enabled .redis.url .existingSecret) }}
{{- fail "redis.enabled is false, so set redis.url, or name an existingSecret that has redis-url." }}
{{- end }}
{{- if and .terraformWorker.enabled (not (has "terraform" .controllers)) }}
{{- fail "terraformWorker.enabled needs terraform in controllers." }}
{{- end }}
{{- if and .webhook.enabled (not (or .webhook.validate (has "lattice" .controllers))) }}
{{- fail "webhook.enabled needs lattice in controllers, or resources in webhook.validate." }}
{{- end }}
{{- if and .webhook.validate (not .webhook.enabled) }}
{{- fail "webhook.validate would not be used. Set webhook.enabled." }}
{{- end }}
{{- $accounts := list }}
{{- $components := list "watcher" "worker" "terraform-worker" "webhook" }}
{{- if .flower.readCluster }}
{{- $components = append $components "flower" }}
{{- end }}
{{- range $component := $components }}
{{- $account := include "reconfleet.serviceAccount" (list $ $component) }}
{{- if has $account $accounts }}
{{- fail (printf "Two components have the serviceAccount.name %s. Give each its own, as their permissions differ." $account) }}
{{- end }}
{{- $accounts = append $accounts $account }}
{{- end }}
{{- if and .keda.enabled (not .keda.prometheusAddress) }}
{{- fail "keda.enabled needs keda.prometheusAddress." }}
{{- end }}
{{- range $env := list .env .worker.env .terraformWorker.env }}
{{- if has (get $env "WORKSPACE_ALLOW_LOCAL_STATE" | toString | lower | trim) (list "1" "on" "t" "true" "y" "yes") }}
{{- fail "WORKSPACE_ALLOW_LOCAL_STATE would lose state with each pod. Remove it, and give the Workspace a remote backend or none." }}
{{- end }}
{{- range $name := list "REDIS_URL" "POD_NAME" "POD_NAMESPACE" "FLOWER_BASIC_AUTH" "CONTROLLERS" "WATCH_NAMESPACES" "METRICS_PORT" "HEALTH_PORT" "XP_TF_DIR" "ROUTE_MAX_CONCURRENT_RECONCILES" "WORKSPACE_MAX_CONCURRENT_RECONCILES" }}
{{- if hasKey $env $name }}
{{- fail (printf "The chart sets %s itself. Remove it from env; values.yaml lists what can be changed." $name) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
