# Written by k8s/render.py from the chart. It holds no password, no CRD and no Namespace, so that
# `kubectl delete -f` loses no object and no Terraform state.
# Make these first (docs/howto/install-without-helm.md):
#   the namespace reconfleet
#   the Secret reconfleet, with redis-password, redis-url and flower-basic-auth
#   the ConfigMap reconfleet, with REGION, CLUSTER_NAME, CLUSTER_VPC_ID and any other setting
# Apply chart/crds.yaml too, for approvals by teams and for the history of Workspaces.
---
# Source: reconfleet/templates/priorityclass.yaml
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: reconfleet-critical.reconfleet
value: 1000000
description: Without Redis the whole fleet pauses, and without the webhook gated pods cannot start.

---
# Source: reconfleet/templates/networkpolicy.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: reconfleet
  namespace: "reconfleet"
spec:
  podSelector: {"matchLabels":{"app.kubernetes.io/instance":"reconfleet","app.kubernetes.io/name":"reconfleet"}}
  policyTypes: [Ingress]
  # A named port matches only the pods that declare it.
  ingress:
    - ports: [{port: redis}]
      from:
        - podSelector: {"matchLabels":{"app.kubernetes.io/instance":"reconfleet","app.kubernetes.io/name":"reconfleet"}}
    - ports: [{port: metrics}]
      from: [{"namespaceSelector":{}}]
---
# Source: reconfleet/templates/networkpolicy.yaml
# Instance metadata gives the node's AWS role to whoever asks, a team's module included.
# All other egress is open: AWS, the API server and what a Workspace reaches have no fixed address.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: reconfleet-worker
  namespace: "reconfleet"
  labels:
    app.kubernetes.io/name: reconfleet
    app.kubernetes.io/instance: "reconfleet"
    app.kubernetes.io/component: worker
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: reconfleet
      app.kubernetes.io/instance: "reconfleet"
      app.kubernetes.io/component: worker
  policyTypes: [Egress]
  egress:
    - to:
        - namespaceSelector: {}
        - ipBlock: {cidr: 0.0.0.0/0, except: [169.254.169.254/32]}
        - ipBlock: {cidr: "::/0", except: ["fd00:ec2::254/128"]}

---
# Source: reconfleet/templates/watcher.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: reconfleet-watcher
  namespace: "reconfleet"
  labels:
    app.kubernetes.io/name: reconfleet
    app.kubernetes.io/instance: "reconfleet"
    app.kubernetes.io/component: watcher
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: reconfleet
      app.kubernetes.io/instance: "reconfleet"
      app.kubernetes.io/component: watcher

---
# Source: reconfleet/templates/workers.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: reconfleet-worker
  namespace: "reconfleet"
  labels:
    app.kubernetes.io/name: reconfleet
    app.kubernetes.io/instance: "reconfleet"
    app.kubernetes.io/component: worker
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: reconfleet
      app.kubernetes.io/instance: "reconfleet"
      app.kubernetes.io/component: worker

---
# Source: reconfleet/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: reconfleet-flower
  namespace: "reconfleet"
---
# Source: reconfleet/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: reconfleet-watcher
  namespace: "reconfleet"
---
# Source: reconfleet/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: reconfleet-worker
  namespace: "reconfleet"
  annotations:
    helm.sh/resource-policy: keep
---
# Source: reconfleet/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: reconfleet-flower.reconfleet
rules:
  - {"apiGroups":["reconfleet.io"],"resources":["approvals"],"verbs":["get","list"]}
  - {"apiGroups":["application-networking.k8s.aws"],"resources":["accesslogpolicies","iamauthpolicies","serviceexports","serviceimports","servicenetworks","targetgrouppolicies","vpcassociationpolicies"],"verbs":["get"]}
  - {"apiGroups":["discovery.k8s.io"],"resources":["endpointslices"],"verbs":["get"]}
  - {"apiGroups":["gateway.networking.k8s.io"],"resources":["gatewayclasses","gateways","grpcroutes","httproutes","tlsroutes"],"verbs":["get"]}
  - {"apiGroups":["opentofu.m.upbound.io"],"resources":["clusterproviderconfigs","providerconfigs","workspaces"],"verbs":["get"]}
  - {"apiGroups":["opentofu.upbound.io"],"resources":["providerconfigs","workspaces"],"verbs":["get"]}
  - {"apiGroups":["reconfleet.io"],"resources":["workspaceplans"],"verbs":["get"]}
  - {"apiGroups":["tf.m.upbound.io"],"resources":["clusterproviderconfigs","providerconfigs","workspaces"],"verbs":["get"]}
  - {"apiGroups":["tf.upbound.io"],"resources":["providerconfigs","workspaces"],"verbs":["get"]}
  - {"apiGroups":["coordination.k8s.io"],"resources":["leases"],"verbs":["list"]}
  - {"apiGroups":["opentofu.m.upbound.io"],"resources":["workspaces"],"verbs":["list"]}
  - {"apiGroups":["opentofu.upbound.io"],"resources":["workspaces"],"verbs":["list"]}
  - {"apiGroups":["tf.m.upbound.io"],"resources":["workspaces"],"verbs":["list"]}
  - {"apiGroups":["tf.upbound.io"],"resources":["workspaces"],"verbs":["list"]}
  - {"apiGroups":["reconfleet.io"],"resources":["workspaceruns"],"verbs":["get"]}
---
# Source: reconfleet/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: reconfleet-watcher.reconfleet
rules:
  - {"apiGroups":["reconfleet.io"],"resources":["approvals"],"verbs":["list","watch"]}
  - {"apiGroups":[""],"resources":["namespaces","services"],"verbs":["list","watch"]}
  - {"apiGroups":["application-networking.k8s.aws"],"resources":["accesslogpolicies","iamauthpolicies","serviceexports","serviceimports","servicenetworks","targetgrouppolicies","vpcassociationpolicies"],"verbs":["list","watch"]}
  - {"apiGroups":["discovery.k8s.io"],"resources":["endpointslices"],"verbs":["list","watch"]}
  - {"apiGroups":["externaldns.k8s.io"],"resources":["dnsendpoints"],"verbs":["list","watch"]}
  - {"apiGroups":["gateway.networking.k8s.io"],"resources":["backendtlspolicies","gatewayclasses","gateways","grpcroutes","httproutes","referencegrants","tlsroutes"],"verbs":["list","watch"]}
  - {"apiGroups":["coordination.k8s.io"],"resourceNames":["amazon-vpc-lattice.io"],"resources":["leases"],"verbs":["get","list","update"]}
  - {"apiGroups":["coordination.k8s.io"],"resourceNames":["reconfleet-runs-amazon-vpc-lattice.io"],"resources":["leases"],"verbs":["create","get","update"]}
  - {"apiGroups":[""],"resources":["configmaps","secrets"],"verbs":["list","watch"]}
  - {"apiGroups":[""],"resources":["pods"],"verbs":["list"]}
  - {"apiGroups":["opentofu.m.upbound.io"],"resources":["clusterproviderconfigs","providerconfigs","providerconfigusages","workspaces"],"verbs":["list","watch"]}
  - {"apiGroups":["opentofu.upbound.io"],"resources":["providerconfigs","providerconfigusages","workspaces"],"verbs":["list","watch"]}
  - {"apiGroups":["reconfleet.io"],"resources":["workspaceplans"],"verbs":["list","watch"]}
  - {"apiGroups":["source.toolkit.fluxcd.io"],"resources":["gitrepositories","ocirepositories"],"verbs":["list","watch"]}
  - {"apiGroups":["tf.m.upbound.io"],"resources":["clusterproviderconfigs","providerconfigs","providerconfigusages","workspaces"],"verbs":["list","watch"]}
  - {"apiGroups":["tf.upbound.io"],"resources":["providerconfigs","providerconfigusages","workspaces"],"verbs":["list","watch"]}
  - {"apiGroups":["coordination.k8s.io"],"resourceNames":["crossplane-leader-election-provider-opentofu"],"resources":["leases"],"verbs":["get","list","update"]}
  - {"apiGroups":["coordination.k8s.io"],"resourceNames":["crossplane-leader-election-provider-terraform"],"resources":["leases"],"verbs":["get","list","update"]}
  - {"apiGroups":["coordination.k8s.io"],"resourceNames":["reconfleet-runs-crossplane-leader-election-provider-opentofu"],"resources":["leases"],"verbs":["create","get","update"]}
  - {"apiGroups":["coordination.k8s.io"],"resourceNames":["reconfleet-runs-crossplane-leader-election-provider-terraform"],"resources":["leases"],"verbs":["create","get","update"]}
  - {"apiGroups":["coordination.k8s.io"],"resourceNames":["reconfleet-runs-terraform-workspaceplan-reconfleet-io"],"resources":["leases"],"verbs":["create","get","update"]}
---
# Source: reconfleet/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: reconfleet-worker.reconfleet
rules:
  - {"apiGroups":[""],"resources":["events"],"verbs":["create","get","patch"]}
  - {"apiGroups":["apiextensions.k8s.io"],"resources":["customresourcedefinitions"],"verbs":["get"]}
  - {"apiGroups":["reconfleet.io"],"resources":["approvals"],"verbs":["create","delete","get","list"]}
  - {"apiGroups":[""],"resources":["namespaces"],"verbs":["get"]}
  - {"apiGroups":[""],"resources":["pods"],"verbs":["get","list"]}
  - {"apiGroups":[""],"resources":["pods/status"],"verbs":["patch"]}
  - {"apiGroups":[""],"resources":["services"],"verbs":["get","list","patch"]}
  - {"apiGroups":["application-networking.k8s.aws"],"resources":["accesslogpolicies","iamauthpolicies","vpcassociationpolicies"],"verbs":["get","list","patch"]}
  - {"apiGroups":["application-networking.k8s.aws"],"resources":["accesslogpolicies/status","iamauthpolicies/status","servicenetworks/status","targetgrouppolicies/status","vpcassociationpolicies/status"],"verbs":["patch"]}
  - {"apiGroups":["application-networking.k8s.aws"],"resources":["serviceexports","serviceimports","servicenetworks"],"verbs":["get","patch"]}
  - {"apiGroups":["application-networking.k8s.aws"],"resources":["targetgrouppolicies"],"verbs":["get","list"]}
  - {"apiGroups":["discovery.k8s.io"],"resources":["endpointslices"],"verbs":["get","list"]}
  - {"apiGroups":["externaldns.k8s.io"],"resources":["dnsendpoints"],"verbs":["create","delete","get","patch"]}
  - {"apiGroups":["gateway.networking.k8s.io"],"resources":["backendtlspolicies","referencegrants"],"verbs":["list"]}
  - {"apiGroups":["gateway.networking.k8s.io"],"resources":["gatewayclasses"],"verbs":["get"]}
  - {"apiGroups":["gateway.networking.k8s.io"],"resources":["gatewayclasses/status","gateways/status","grpcroutes/status","httproutes/status","tlsroutes/status"],"verbs":["patch"]}
  - {"apiGroups":["gateway.networking.k8s.io"],"resources":["gateways","grpcroutes","httproutes","tlsroutes"],"verbs":["get","list","patch"]}
  - {"apiGroups":[""],"resourceNames":["reconfleet-lattice-removals"],"resources":["configmaps"],"verbs":["patch"]}
  - {"apiGroups":[""],"resources":["configmaps","namespaces","pods","serviceaccounts"],"verbs":["get"]}
  - {"apiGroups":[""],"resources":["secrets"],"verbs":["create","delete","get","list","patch","update"]}
  - {"apiGroups":[""],"resources":["serviceaccounts/token"],"verbs":["create"]}
  - {"apiGroups":["coordination.k8s.io"],"resources":["leases"],"verbs":["create","delete","get","list","patch","update"]}
  - {"apiGroups":["gateway.networking.k8s.io"],"resources":["referencegrants"],"verbs":["list"]}
  - {"apiGroups":["opentofu.m.upbound.io"],"resources":["clusterproviderconfigs","providerconfigs"],"verbs":["get","patch"]}
  - {"apiGroups":["opentofu.m.upbound.io"],"resources":["clusterproviderconfigs/status","providerconfigs/status","workspaces/status"],"verbs":["patch"]}
  - {"apiGroups":["opentofu.m.upbound.io"],"resources":["providerconfigusages"],"verbs":["create","delete","get","list","patch"]}
  - {"apiGroups":["opentofu.m.upbound.io"],"resources":["workspaces"],"verbs":["get","list","patch"]}
  - {"apiGroups":["opentofu.m.upbound.io"],"resources":["workspaces/finalizers"],"verbs":["update"]}
  - {"apiGroups":["opentofu.upbound.io"],"resources":["providerconfigs"],"verbs":["get","patch"]}
  - {"apiGroups":["opentofu.upbound.io"],"resources":["providerconfigs/status","workspaces/status"],"verbs":["patch"]}
  - {"apiGroups":["opentofu.upbound.io"],"resources":["providerconfigusages"],"verbs":["create","delete","get","list","patch"]}
  - {"apiGroups":["opentofu.upbound.io"],"resources":["workspaces"],"verbs":["get","list","patch"]}
  - {"apiGroups":["opentofu.upbound.io"],"resources":["workspaces/finalizers"],"verbs":["update"]}
  - {"apiGroups":["reconfleet.io"],"resources":["workspaceplans"],"verbs":["delete","get","patch"]}
  - {"apiGroups":["reconfleet.io"],"resources":["workspaceplans/status"],"verbs":["patch"]}
  - {"apiGroups":["reconfleet.io"],"resources":["workspaceruns"],"verbs":["create","delete","get","list","patch"]}
  - {"apiGroups":["source.toolkit.fluxcd.io"],"resources":["gitrepositories","ocirepositories"],"verbs":["get"]}
  - {"apiGroups":["tf.m.upbound.io"],"resources":["clusterproviderconfigs","providerconfigs"],"verbs":["get","patch"]}
  - {"apiGroups":["tf.m.upbound.io"],"resources":["clusterproviderconfigs/status","providerconfigs/status","workspaces/status"],"verbs":["patch"]}
  - {"apiGroups":["tf.m.upbound.io"],"resources":["providerconfigusages"],"verbs":["create","delete","get","list","patch"]}
  - {"apiGroups":["tf.m.upbound.io"],"resources":["workspaces"],"verbs":["get","list","patch"]}
  - {"apiGroups":["tf.m.upbound.io"],"resources":["workspaces/finalizers"],"verbs":["update"]}
  - {"apiGroups":["tf.upbound.io"],"resources":["providerconfigs"],"verbs":["get","patch"]}
  - {"apiGroups":["tf.upbound.io"],"resources":["providerconfigs/status","workspaces/status"],"verbs":["patch"]}
  - {"apiGroups":["tf.upbound.io"],"resources":["providerconfigusages"],"verbs":["create","delete","get","list","patch"]}
  - {"apiGroups":["tf.upbound.io"],"resources":["workspaces"],"verbs":["get","list","patch"]}
  - {"apiGroups":["tf.upbound.io"],"resources":["workspaces/finalizers"],"verbs":["update"]}
---
# Source: reconfleet/templates/teams.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: reconfleet-viewer.reconfleet
rules:
  - {"apiGroups":["tf.m.upbound.io","opentofu.m.upbound.io"],"resources":["workspaces","providerconfigs"],"verbs":["get","list","watch"]}
  - {"apiGroups":["gateway.networking.k8s.io"],"resources":["httproutes","grpcroutes","tlsroutes"],"verbs":["get","list","watch"]}
  - {apiGroups: [reconfleet.io], resources: [approvals, workspaceruns, workspaceplans], verbs: ["get","list","watch"]}
  - {apiGroups: [""], resources: [events], verbs: ["get","list","watch"]}
---
# Source: reconfleet/templates/teams.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: reconfleet-editor.reconfleet
rules:
  - {"apiGroups":["tf.m.upbound.io","opentofu.m.upbound.io"],"resources":["workspaces","providerconfigs"],"verbs":["get","list","watch","create","update","patch","delete"]}
  - {"apiGroups":["gateway.networking.k8s.io"],"resources":["httproutes","grpcroutes","tlsroutes"],"verbs":["get","list","watch","create","update","patch","delete"]}
  - {apiGroups: [reconfleet.io], resources: [approvals, workspaceruns, workspaceplans], verbs: ["get","list","watch"]}
  - {apiGroups: [""], resources: [events], verbs: ["get","list","watch"]}
---
# Source: reconfleet/templates/teams.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: reconfleet-approver.reconfleet
rules:
  - {"apiGroups":["tf.m.upbound.io","opentofu.m.upbound.io"],"resources":["workspaces","providerconfigs"],"verbs":["get","list","watch"]}
  - {"apiGroups":["gateway.networking.k8s.io"],"resources":["httproutes","grpcroutes","tlsroutes"],"verbs":["get","list","watch"]}
  - {apiGroups: [reconfleet.io], resources: [approvals, workspaceruns, workspaceplans], verbs: ["get","list","watch"]}
  - {apiGroups: [""], resources: [events], verbs: ["get","list","watch"]}
  - {apiGroups: [reconfleet.io], resources: [approvals], verbs: [patch]}
---
# Source: reconfleet/templates/teams.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: reconfleet-planner.reconfleet
rules:
  - {"apiGroups":["tf.m.upbound.io","opentofu.m.upbound.io"],"resources":["workspaces","providerconfigs"],"verbs":["get","list","watch"]}
  - {"apiGroups":["gateway.networking.k8s.io"],"resources":["httproutes","grpcroutes","tlsroutes"],"verbs":["get","list","watch"]}
  - {apiGroups: [reconfleet.io], resources: [approvals, workspaceruns, workspaceplans], verbs: ["get","list","watch"]}
  - {apiGroups: [""], resources: [events], verbs: ["get","list","watch"]}
  - {apiGroups: [reconfleet.io], resources: [workspaceplans], verbs: [create, delete]}

---
# Source: reconfleet/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: reconfleet-flower.reconfleet
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: reconfleet-flower.reconfleet}
subjects:
  - {kind: ServiceAccount, name: reconfleet-flower, namespace: "reconfleet"}
---
# Source: reconfleet/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: reconfleet-watcher.reconfleet
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: reconfleet-watcher.reconfleet}
subjects:
  - {kind: ServiceAccount, name: reconfleet-watcher, namespace: "reconfleet"}
---
# Source: reconfleet/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: reconfleet-worker.reconfleet
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: reconfleet-worker.reconfleet}
subjects:
  - {kind: ServiceAccount, name: reconfleet-worker, namespace: "reconfleet"}
---
# Source: reconfleet/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: reconfleet-flower
  namespace: reconfleet
rules:
  - {"apiGroups":[""],"resources":["configmaps"],"verbs":["get","list"]}
  - {"apiGroups":[""],"resources":["pods"],"verbs":["get"]}
  - {"apiGroups":["coordination.k8s.io"],"resourceNames":["reconfleet-watcher"],"resources":["leases"],"verbs":["get"]}
---
# Source: reconfleet/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: reconfleet-watcher
  namespace: reconfleet
rules:
  - {"apiGroups":[""],"resources":["configmaps"],"verbs":["list","watch"]}
  - {"apiGroups":["coordination.k8s.io"],"resources":["leases"],"verbs":["create"]}
  - {"apiGroups":["coordination.k8s.io"],"resourceNames":["reconfleet-watcher"],"resources":["leases"],"verbs":["get","update"]}
---
# Source: reconfleet/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: reconfleet-worker
  namespace: reconfleet
rules:
  - {"apiGroups":[""],"resources":["configmaps"],"verbs":["create","delete","get","list"]}
  - {"apiGroups":[""],"resources":["pods"],"verbs":["get","list","watch"]}
  - {"apiGroups":["apps"],"resources":["replicasets"],"verbs":["get","list","watch"]}
  - {"apiGroups":["coordination.k8s.io"],"resourceNames":["reconfleet-watcher"],"resources":["leases"],"verbs":["get"]}
---
# Source: reconfleet/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: reconfleet-flower
  namespace: reconfleet
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: reconfleet-flower}
subjects:
  - {kind: ServiceAccount, name: reconfleet-flower, namespace: "reconfleet"}
---
# Source: reconfleet/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: reconfleet-watcher
  namespace: reconfleet
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: reconfleet-watcher}
subjects:
  - {kind: ServiceAccount, name: reconfleet-watcher, namespace: "reconfleet"}
---
# Source: reconfleet/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: reconfleet-worker
  namespace: reconfleet
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: reconfleet-worker}
subjects:
  - {kind: ServiceAccount, name: reconfleet-worker, namespace: "reconfleet"}

---
# Source: reconfleet/templates/flower.yaml
apiVersion: v1
kind: Service
metadata:
  name: reconfleet-flower
  namespace: "reconfleet"
  labels:
    app.kubernetes.io/name: reconfleet
    app.kubernetes.io/instance: "reconfleet"
    app.kubernetes.io/component: flower
spec:
  selector:
    app.kubernetes.io/name: reconfleet
    app.kubernetes.io/instance: "reconfleet"
    app.kubernetes.io/component: flower
  ports:
    - {name: http, port: 5555, targetPort: http}

---
# Source: reconfleet/templates/redis.yaml
apiVersion: v1
kind: Service
metadata:
  name: reconfleet-redis
  namespace: "reconfleet"
  labels:
    app.kubernetes.io/name: reconfleet
    app.kubernetes.io/instance: "reconfleet"
    app.kubernetes.io/component: redis
spec:
  selector:
    app.kubernetes.io/name: reconfleet
    app.kubernetes.io/instance: "reconfleet"
    app.kubernetes.io/component: redis
  ports:
    - {name: redis, port: 6379, targetPort: redis}

---
# Source: reconfleet/templates/flower.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reconfleet-flower
  namespace: "reconfleet"
  labels:
    app.kubernetes.io/name: reconfleet
    app.kubernetes.io/instance: "reconfleet"
    app.kubernetes.io/component: flower
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: reconfleet
      app.kubernetes.io/instance: "reconfleet"
      app.kubernetes.io/component: flower
  template:
    metadata:
      labels:
        app.kubernetes.io/component: flower
        app.kubernetes.io/instance: reconfleet
        app.kubernetes.io/name: reconfleet
      annotations:
        checksum/redis: "cdf9a6d09dbbae99d38ed1ee3fbebb95af09cd8de104b67e1047754fa5c35aa8"
    spec:
      # A Service named "redis" or "flower" would otherwise set REDIS_PORT or FLOWER_PORT.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: reconfleet
              app.kubernetes.io/instance: "reconfleet"
              app.kubernetes.io/component: flower
      serviceAccountName: reconfleet-flower
      containers:
        - args: [reconfleet, flower, --address, "0.0.0.0", --port, "5555"]
          name: flower
          image: "reconfleet:0.2.0"
          imagePullPolicy: IfNotPresent
          resources: {"requests":{"cpu":"50m","memory":"192Mi"}}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          envFrom: [{"configMapRef":{"name":"reconfleet"}}]
          env:
            - name: "BIND_ADDRESS"
              value: "0.0.0.0"
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: REDIS_URL
              valueFrom: {secretKeyRef: {name: reconfleet, key: redis-url}}
            - name: FLOWER_BASIC_AUTH
              valueFrom: {secretKeyRef: {name: reconfleet, key: flower-basic-auth}}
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
# Source: reconfleet/templates/redis.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reconfleet-redis
  namespace: "reconfleet"
  labels:
    app.kubernetes.io/name: reconfleet
    app.kubernetes.io/instance: "reconfleet"
    app.kubernetes.io/component: redis
spec:
  replicas: 1
  # Two servers behind one Service would each grant a lease on the same key.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      app.kubernetes.io/name: reconfleet
      app.kubernetes.io/instance: "reconfleet"
      app.kubernetes.io/component: redis
  template:
    metadata:
      labels:
        app.kubernetes.io/component: redis
        app.kubernetes.io/instance: reconfleet
        app.kubernetes.io/name: reconfleet
      annotations:
        checksum/redis: "cdf9a6d09dbbae99d38ed1ee3fbebb95af09cd8de104b67e1047754fa5c35aa8"
    spec:
      # A Service named "redis" or "flower" would otherwise set REDIS_PORT or FLOWER_PORT.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: reconfleet
              app.kubernetes.io/instance: "reconfleet"
              app.kubernetes.io/component: redis
      priorityClassName: "reconfleet-critical.reconfleet"
      automountServiceAccountToken: false
      containers:
        - name: redis
          image: "redis:8.8-alpine"
          # Nothing is saved: the fleet rebuilds all that Redis holds.
          command: [redis-server]
          args: [--bind, "0.0.0.0", --port, "6379", --requirepass, $(REDIS_PASSWORD), --save, "", --maxmemory-policy, noeviction]
          env:
            - name: REDIS_PASSWORD
              valueFrom: {secretKeyRef: {name: reconfleet, key: redis-password}}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: redis}
            periodSeconds: 2
          livenessProbe:
            tcpSocket: {port: redis}
          resources: {"requests":{"cpu":"100m","memory":"128Mi"}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
# Source: reconfleet/templates/watcher.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reconfleet-watcher
  namespace: "reconfleet"
  labels:
    app.kubernetes.io/name: reconfleet
    app.kubernetes.io/instance: "reconfleet"
    app.kubernetes.io/component: watcher
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: reconfleet
      app.kubernetes.io/instance: "reconfleet"
      app.kubernetes.io/component: watcher
  template:
    metadata:
      labels:
        app.kubernetes.io/component: watcher
        app.kubernetes.io/instance: reconfleet
        app.kubernetes.io/name: reconfleet
      annotations:
        checksum/redis: "cdf9a6d09dbbae99d38ed1ee3fbebb95af09cd8de104b67e1047754fa5c35aa8"
    spec:
      # A Service named "redis" or "flower" would otherwise set REDIS_PORT or FLOWER_PORT.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: reconfleet
              app.kubernetes.io/instance: "reconfleet"
              app.kubernetes.io/component: watcher
      serviceAccountName: reconfleet-watcher
      containers:
        - args: [reconfleet, watch]
          name: watcher
          image: "reconfleet:0.2.0"
          imagePullPolicy: IfNotPresent
          resources: {"requests":{"cpu":"100m","memory":"256Mi"}}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          envFrom: [{"configMapRef":{"name":"reconfleet"}}]
          env:
            - name: "BIND_ADDRESS"
              value: "0.0.0.0"
            - name: "HEALTH_PORT"
              value: "8081"
            - name: "METRICS_PORT"
              value: "8080"
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: REDIS_URL
              valueFrom: {secretKeyRef: {name: reconfleet, key: redis-url}}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
---
# Source: reconfleet/templates/workers.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reconfleet-worker
  namespace: "reconfleet"
  labels:
    app.kubernetes.io/name: reconfleet
    app.kubernetes.io/instance: "reconfleet"
    app.kubernetes.io/component: worker
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels:
      app.kubernetes.io/name: reconfleet
      app.kubernetes.io/instance: "reconfleet"
      app.kubernetes.io/component: worker
  template:
    metadata:
      labels:
        app.kubernetes.io/component: worker
        app.kubernetes.io/instance: reconfleet
        app.kubernetes.io/name: reconfleet
      annotations:
        checksum/redis: "cdf9a6d09dbbae99d38ed1ee3fbebb95af09cd8de104b67e1047754fa5c35aa8"
    spec:
      # A Service named "redis" or "flower" would otherwise set REDIS_PORT or FLOWER_PORT.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: reconfleet
              app.kubernetes.io/instance: "reconfleet"
              app.kubernetes.io/component: worker
      serviceAccountName: reconfleet-worker
      terminationGracePeriodSeconds: 1320
      containers:
        - args: [reconfleet, worker]
          name: worker
          image: "reconfleet:0.2.0"
          imagePullPolicy: IfNotPresent
          resources: {"requests":{"cpu":"500m","memory":"1536Mi"}}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          envFrom: [{"configMapRef":{"name":"reconfleet"}}]
          env:
            - name: "BIND_ADDRESS"
              value: "0.0.0.0"
            - name: "HEALTH_PORT"
              value: "8081"
            - name: "METRICS_PORT"
              value: "8080"
            - name: "XP_TF_DIR"
              value: "/tf"
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: REDIS_URL
              valueFrom: {secretKeyRef: {name: reconfleet, key: redis-url}}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: home, mountPath: /home/reconfleet}
            - {name: tf, mountPath: /tf}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: home, emptyDir: {}}
        - {name: tf, emptyDir: {}}
---
# Source: reconfleet/templates/policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: reconfleet-approvals.reconfleet
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE]}
      - {apiGroups: [reconfleet.io], apiVersions: ["*"], resources: [approvals], operations: [CREATE, UPDATE]}
      - apiGroups: [tf.m.upbound.io, opentofu.m.upbound.io]
        apiVersions: ["*"]
        resources: [workspaces]
        operations: [CREATE, UPDATE]
  variables:
    - {name: user, expression: request.userInfo.username}
    - {name: isWorkspace, expression: request.resource.resource == 'workspaces'}
    - {name: notes, expression: "object.metadata.?annotations.orValue({})"}
    - {name: before, expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"}
    - {name: approvers, expression: "['reconfleet.io/approved-by', 'reconfleet.io/seconded-by']"}
    - name: added
      expression: variables.approvers.filter(k, k in variables.notes && !(k in variables.before))
  validations:
    - expression: >-
        variables.isWorkspace || variables.added.all(k, variables.notes[k] == variables.user) &&
        (variables.notes[?'reconfleet.io/approved'] == variables.before[?'reconfleet.io/approved'] ||
        size(variables.added) > 0)
      message: An approval needs your own name in reconfleet.io/approved-by. Use `reconfleet approve`.
    - expression: >-
        variables.isWorkspace || size(variables.added) == 0 ||
        !('reconfleet.io/second-person' in variables.notes) ||
        size((variables.approvers + ['reconfleet.io/author']).filter(k,
        variables.notes[?k].orValue('') == variables.user)) == 1
      message: You made this edit, or have approved it already. A second person must approve it.
    - expression: >-
        variables.isWorkspace || oldObject == null ||
        object.metadata.?labels[?'reconfleet.io/approval-for'] ==
        oldObject.metadata.?labels[?'reconfleet.io/approval-for'] &&
        variables.before.all(k, !k.startsWith('reconfleet.io/') ||
        k in variables.notes && variables.notes[k] == variables.before[k])
      message: What a request asks for, and who has approved it, cannot be edited.
    - expression: >-
        !variables.isWorkspace || !('reconfleet.io/edited-by' in variables.notes) ||
        variables.notes['reconfleet.io/edited-by'] == variables.user ||
        oldObject != null && dyn(object).spec == dyn(oldObject).spec &&
        variables.notes[?'reconfleet.io/edited-by'] == variables.before[?'reconfleet.io/edited-by']
      messageExpression: >-
        'The annotation reconfleet.io/edited-by must name whoever edits this Workspace. Set it to ' +
        variables.user + ', or remove it.'
---
# Source: reconfleet/templates/policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: reconfleet-approvals.reconfleet
spec:
  policyName: reconfleet-approvals.reconfleet
  validationActions: [Deny]
  matchResources:
    objectSelector:
      matchExpressions: [{key: reconfleet.io/approval-for, operator: Exists}]
---
# Source: reconfleet/templates/policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: reconfleet-edits.reconfleet
spec:
  policyName: reconfleet-approvals.reconfleet
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchExpressions: [{key: reconfleet.io/second-person, operator: Exists}]
    resourceRules:
      - {apiGroups: ["*"], apiVersions: ["*"], resources: [workspaces], operations: [CREATE, UPDATE]}
---
# A stopping worker finishes its applies, and needs its account to save their state. Helm keeps the
# account at an uninstall. `kubectl delete -f` keeps nothing, so this refuses until the pods end.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: reconfleet-worker-account.reconfleet
spec:
  paramKind: {apiVersion: v1, kind: Pod}
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: reconfleet}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [serviceaccounts]
        resourceNames: [reconfleet-worker]
        operations: [DELETE]
      - apiGroups: [rbac.authorization.k8s.io]
        apiVersions: [v1]
        resources: [clusterroles, clusterrolebindings]
        resourceNames: [reconfleet-worker.reconfleet]
        operations: [DELETE]
  validations:
    - expression: params.status.phase != 'Running'
      messageExpression: >-
        'The pod ' + params.metadata.name + ' may need this to save Terraform state. ' +
        'Wait until the workers have ended, and only then delete it again.'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: reconfleet-worker-account.reconfleet
spec:
  policyName: reconfleet-worker-account.reconfleet
  validationActions: [Deny]
  paramRef:
    namespace: reconfleet
    selector:
      matchLabels: {app.kubernetes.io/instance: reconfleet, app.kubernetes.io/component: worker}
    parameterNotFoundAction: Allow
