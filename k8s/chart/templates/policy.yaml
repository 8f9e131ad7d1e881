{{- /* Has the API server vouch for who approves and who edits. Workers find out whether it does. */}}
{{- if and (not .Values.watchNamespaces) (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- $name := printf "%s.%s" (include "reconfleet.componentName" (list $ "approvals")) .Release.Namespace }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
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
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
  matchResources:
    objectSelector:
      matchExpressions: [{key: reconfleet.io/approval-for, operator: Exists}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "reconfleet.componentName" (list $ "edits") }}.{{ .Release.Namespace }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchExpressions: [{key: reconfleet.io/second-person, operator: Exists}]
    resourceRules:
      - {apiGroups: ["*"], apiVersions: ["*"], resources: [workspaces], operations: [CREATE, UPDATE]}
{{- end }}
