# A small stand-in for the Gateway API's Gateway: the same names, versions and main defaults,
# with almost no validation. Install the official CRDs on a real cluster.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gateways.gateway.networking.k8s.io
  annotations:
    api-approved.kubernetes.io: unapproved, for the reconfleet sandbox only
spec:
  group: gateway.networking.k8s.io
  scope: Namespaced
  names:
    kind: Gateway
    plural: gateways
    categories: [gateway-api]
    shortNames: [gtw]
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns: &columns
        - name: Class
          type: string
          jsonPath: .spec.gatewayClassName
        - name: Programmed
          type: string
          jsonPath: .status.conditions[?(@.type=="Programmed")].status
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
              required: [gatewayClassName, listeners]
              properties:
                gatewayClassName: {type: string}
                listeners:
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    required: [name, port, protocol]
                    properties:
                      name: {type: string}
                      port: {type: integer, minimum: 1, maximum: 65535}
                      protocol: {type: string}
                      tls:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        properties:
                          mode: {type: string, default: Terminate}
                      allowedRoutes:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        default: {namespaces: {from: Same}}
                        properties:
                          namespaces:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                            default: {from: Same}
                            properties:
                              from: {type: string, default: Same}
                          kinds:
                            type: array
                            items:
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              properties:
                                group: {type: string, default: gateway.networking.k8s.io}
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
                  - type: Programmed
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
