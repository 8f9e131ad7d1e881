# A small stand-in for the Gateway API's GatewayClass: the same names, versions and main defaults,
# with almost no validation. Install the official CRDs on a real cluster.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gatewayclasses.gateway.networking.k8s.io
  annotations:
    api-approved.kubernetes.io: unapproved, for the reconfleet sandbox only
spec:
  group: gateway.networking.k8s.io
  scope: Cluster
  names:
    kind: GatewayClass
    plural: gatewayclasses
    categories: [gateway-api]
    shortNames: [gc]
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns: &columns
        - name: Controller
          type: string
          jsonPath: .spec.controllerName
        - name: Accepted
          type: string
          jsonPath: .status.conditions[?(@.type=="Accepted")].status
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
              required: [controllerName]
              properties:
                controllerName: {type: string}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              default:
                conditions:
                  - type: Accepted
                    status: Unknown
                    reason: Pending
                    message: Waiting for controller
                    lastTransitionTime: "1970-01-01T00:00:00Z"
    - name: v1beta1
      served: true
      storage: false
      subresources: {status: {}}
      additionalPrinterColumns: *columns
      schema: *schema
