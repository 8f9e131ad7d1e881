# Written by k8s/render.py.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: approvals.reconfleet.io
spec:
  group: reconfleet.io
  names:
    kind: Approval
    plural: approvals
    singular: approval
  scope: Namespaced
  versions:
  - name: v1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Summary
      type: string
      jsonPath: .data.summary
    - name: Approved-By
      type: string
      jsonPath: .metadata.annotations.reconfleet\.io/approved-by
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: A change that waits for `reconfleet approve`.
        type: object
        required:
        - data
        properties:
          data:
            type: object
            required:
            - summary
            - details
            properties:
              summary:
                type: string
              details:
                type: string
            x-kubernetes-validations:
            - rule: self == oldSelf
              message: What is to be approved cannot be edited.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workspaceplans.reconfleet.io
spec:
  group: reconfleet.io
  names:
    kind: WorkspacePlan
    plural: workspaceplans
    singular: workspaceplan
  scope: Namespaced
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            description: Asks the fleet to plan a Workspace of this namespace, and
              to apply nothing.
            required:
            - group
            - workspace
            type: object
            properties:
              group:
                pattern: ^(tf|opentofu)\.m\.upbound\.io$
                type: string
              workspace:
                type: string
              ref:
                description: A branch, tag or commit, in place of its own.
                maxLength: 250
                type: string
          status:
            type: object
            properties:
              waiting:
                description: What it waits for.
                type: string
              plan:
                type: object
                description: As `reconfleet plan --json` prints it.
                x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Workspace
      type: string
      jsonPath: .spec.workspace
    - name: Ref
      type: string
      jsonPath: .spec.ref
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workspaceruns.reconfleet.io
spec:
  group: reconfleet.io
  names:
    kind: WorkspaceRun
    plural: workspaceruns
    singular: workspacerun
  scope: Namespaced
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            description: An apply or a destroy. Number 0 is the last run that did
              neither, and has the ledger.
            type: object
            properties:
              workspace:
                type: string
              number:
                default: 0
                type: integer
              action:
                default: plan
                type: string
              result:
                type: string
              attempts:
                default: 1
                type: integer
              started:
                type: string
              cause:
                type: string
              commit:
                type: string
              editedBy:
                type: string
              approvedBy:
                type: string
              summary:
                type: string
              changes:
                type: array
                items:
                  type: string
              log:
                type: string
              ledger:
                description: What one run must know of those before it, so that it
                  needs to list nothing.
                type: object
                properties:
                  numbers:
                    description: Of the applies and destroys that are kept.
                    type: array
                    items:
                      type: integer
                  isOpen:
                    default: false
                    description: Whether the last of those has no result yet.
                    type: boolean
                  settled:
                    description: As of when it was last up to date.
                    type: object
                    properties:
                      uid:
                        type: string
                      generation:
                        default: 0
                        type: integer
                      module:
                        description: A digest of spec.forProvider.module.
                        type: string
                      revision:
                        type: string
                      inputs:
                        description: The version of each other input, by its name.
                        type: object
                        additionalProperties:
                          type: string
                  outcome:
                    description: A digest of how the last run ended.
                    type: string
                  written:
                    type: string
    additionalPrinterColumns:
    - name: Action
      type: string
      jsonPath: .spec.action
    - name: Result
      type: string
      jsonPath: .spec.result
    - name: Cause
      type: string
      jsonPath: .spec.cause
    - name: Approved-By
      type: string
      jsonPath: .spec.approvedBy
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
