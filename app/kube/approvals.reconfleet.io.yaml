apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: approvals.reconfleet.io
spec:
  group: reconfleet.io
  names: {kind: Approval, plural: approvals, singular: approval}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Summary, type: string, jsonPath: .data.summary}
        - {name: Approved-By, type: string, jsonPath: .metadata.annotations.reconfleet\.io/approved-by}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A change that waits for `reconfleet approve`.
          type: object
          required: [data]
          properties:
            data:
              type: object
              required: [summary, details]
              properties:
                summary: {type: string}
                details: {type: string}
              x-kubernetes-validations:
                - {rule: self == oldSelf, message: What is to be approved cannot be edited.}
