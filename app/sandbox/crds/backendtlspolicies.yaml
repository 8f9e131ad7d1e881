# A small stand-in for the Gateway API's BackendTLSPolicy: the same names and version,
# with almost no validation. Install the official CRDs on a real cluster.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: backendtlspolicies.gateway.networking.k8s.io
  annotations:
    api-approved.kubernetes.io: unapproved, for the reconfleet sandbox only
spec:
  group: gateway.networking.k8s.io
  scope: Namespaced
  names:
    kind: BackendTLSPolicy
    plural: backendtlspolicies
    categories: [gateway-api]
    shortNames: [btlspolicy]
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
