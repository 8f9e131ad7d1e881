# A small stand-in for the Gateway API's ReferenceGrant: the same names, versions and main defaults,
# with almost no validation. Install the official CRDs on a real cluster.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: referencegrants.gateway.networking.k8s.io
  annotations:
    api-approved.kubernetes.io: unapproved, for the reconfleet sandbox only
spec:
  group: gateway.networking.k8s.io
  scope: Namespaced
  names:
    kind: ReferenceGrant
    plural: referencegrants
    categories: [gateway-api]
    shortNames: [refgrant]
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns: &columns
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
      schema: &schema
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              required: [from, to]
              properties:
                from:
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    required: [group, kind, namespace]
                    properties:
                      group: {type: string}
                      kind: {type: string}
                      namespace: {type: string}
                to:
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    required: [group, kind]
                    properties:
                      group: {type: string}
                      kind: {type: string}
    - name: v1beta1
      served: true
      storage: false
      additionalPrinterColumns: *columns
      schema: *schema
