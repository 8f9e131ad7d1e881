image:
  # A published chart names the published image. In a checkout, build the Dockerfile and name yours.
  repository: reconfleet
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Built-in names, or module:object. Only the built-in controllers listed here get permissions.
controllers: [lattice, terraform]
# The namespaces whose objects the fleet looks after, with a Role in each. Empty means the whole
# cluster, which the lattice controller needs.
watchNamespaces: []
# Per replica, for each of HTTPRoute, GRPCRoute and TLSRoute.
routeMaxConcurrentReconciles: 1
# Per replica.
workspaceMaxConcurrentReconciles: 1
# Off, one replica runs every Workspace and the rest stand by.
enableWorkspaceSharding: false

# The lattice controller needs these three, here or through envFrom.
awsRegion: ""
clusterName: ""
clusterVpcId: ""

# Any other setting, as NAME: value. Every pod but Redis gets them.
# An IPv6 cluster needs BIND_ADDRESS: "::", which Redis follows too.
env: {}
# As in a container: ConfigMaps and Secrets that hold settings.
envFrom: []

# A Secret of yours with the keys redis-url, redis-password (for the bundled Redis) and
# flower-basic-auth (user:password). Empty makes one with random passwords, kept across upgrades.
existingSecret: ""

watcher:
  replicas: 2
  serviceAccount: {create: true, name: "", annotations: {}}
  # Rules to list and watch the kinds of controllers of your own.
  extraRules: []
  resources:
    requests: {cpu: 100m, memory: 256Mi}

worker:
  replicas: 3
  # Give this account the AWS role.
  serviceAccount: {create: true, name: "", annotations: {}}
  # Rules for what controllers of your own read and write. Events are granted already.
  extraRules: []
  # For these pods alone, such as credentials that Terraform inherits. The watchers load every
  # controller too, so put a controller's settings in the env above.
  env: {}
  envFrom: []
  extraVolumes: []
  extraVolumeMounts: []
  # Covers WORKSPACE_TIMEOUT (20 minutes), and the 2 that Terraform then gets to save its state.
  # A worker with nothing running stops at once.
  terminationGracePeriodSeconds: 1320
  # Any of repository, tag and pullPolicy, for these pods alone.
  image: {}
  # Fits one run on the AWS provider. Add 1Gi for each further Workspace slot.
  resources:
    requests: {cpu: 500m, memory: 1536Mi}

# Runs Workspaces in a Deployment of their own. Their code then runs under another
# ServiceAccount and AWS role than the other workers, and those lose their access to Secrets.
terraformWorker:
  enabled: false
  replicas: 3
  serviceAccount: {create: true, name: "", annotations: {}}
  extraRules: []
  env: {}
  envFrom: []
  extraVolumes: []
  extraVolumeMounts: []
  terminationGracePeriodSeconds: 1320
  image: {}
  resources:
    requests: {cpu: 500m, memory: 1536Mi}

flower:
  enabled: true
  # False gives Flower no token and no rights. The Fleet page then shows only what Redis holds.
  readCluster: true
  serviceAccount: {create: true, name: "", annotations: {}}
  # Rules to get the kinds of controllers of your own.
  extraRules: []
  resources:
    requests: {cpu: 50m, memory: 192Mi}

# With the lattice controller, adds the readiness gate to pods in namespaces that ask for it.
webhook:
  enabled: false
  # The resources that controllers of your own validate, each as group/version/plural.
  validate: []
  replicas: 2
  serviceAccount: {create: true, name: "", annotations: {}}
  # A cert-manager issuer, as {name: ..., kind: ClusterIssuer}. Empty makes a certificate for ten years.
  issuerRef: {}
  resources:
    requests: {cpu: 50m, memory: 128Mi}

redis:
  # To use a Redis of your own, turn this off and give its address here or in existingSecret.
  enabled: true
  url: ""
  image: redis:8.8-alpine
  resources:
    requests: {cpu: 100m, memory: 128Mi}

networkPolicy:
  enabled: true
  # Peers that may scrape metrics.
  metricsFrom:
    - namespaceSelector: {}
  # Peers that may open Flower. kubectl port-forward works without any.
  flowerFrom: []
  # True lets workers that run Workspaces use the node's AWS role. Every team's module then can too.
  allowInstanceMetadata: false

# Scales each worker Deployment on queue depth, from its `replicas` up to maxReplicas.
keda:
  enabled: false
  # A Prometheus that scrapes the watchers as k8s/monitoring/podmonitor.yaml does.
  prometheusAddress: ""
  maxReplicas: 10
  waitingKeysPerReplica: 20

# Keeps Redis and the webhook from being the first pods to be preempted, unless they are given a
# priorityClassName. It is cluster-wide, so none is made with watchNamespaces.
priorityClass:
  create: true
  value: 1000000

# For every pod. Each component takes these six too, as in worker.nodeSelector. Its labels and
# annotations are added to these, and its other values replace these.
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
