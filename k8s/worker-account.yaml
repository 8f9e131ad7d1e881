# Written by k8s/render.py from the chart. A worker finishes its applies after install.yaml is
# deleted, and needs these to save their state. Delete them only once its pod has ended.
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
