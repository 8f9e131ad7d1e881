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
