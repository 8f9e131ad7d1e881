# A small stand-in for the Gateway API's HTTPRoute: the same names, versions and main defaults,
# with almost no validation. Install the official CRDs on a real cluster.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: httproutes.gateway.networking.k8s.io
  annotations:
    api-approved.kubernetes.io: unapproved, for the reconfleet sandbox only
spec:
  group: gateway.networking.k8s.io
  scope: Namespaced
  names:
    kind: HTTPRoute
    plural: httproutes
    categories: [gateway-api]
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns: &columns
        - name: Hostnames
          type: string
          jsonPath: .spec.hostnames
        - name: Accepted
          type: string
          jsonPath: .status.parents[0].conditions[?(@.type=="Accepted")].status
        - name: Reason
          type: string
          jsonPath: .status.parents[0].conditions[?(@.type=="Accepted")].reason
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
              properties:
                hostnames: {type: array, items: {type: string}}
                parentRefs:
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    required: [name]
                    properties:
                      group: {type: string, default: gateway.networking.k8s.io}
                      kind: {type: string, default: Gateway}
                      name: {type: string}
                rules:
                  type: array
                  default: [{matches: [{path: {type: PathPrefix, value: /}}]}]
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      backendRefs:
                        type: array
                        items:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          required: [name]
                          properties:
                            group: {type: string, default: ""}
                            kind: {type: string, default: Service}
                            name: {type: string}
                            port: {type: integer, minimum: 1, maximum: 65535}
                            weight: {type: integer, minimum: 0, maximum: 1000000, default: 1}
                      matches:
                        type: array
                        default: [{path: {type: PathPrefix, value: /}}]
                        items:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          properties:
                            path:
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                              default: {type: PathPrefix, value: /}
                              properties:
                                type: {type: string, default: PathPrefix}
                                value: {type: string, default: /}
                            headers:
                              type: array
                              items:
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                                properties:
                                  type: {type: string, default: Exact}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
    - name: v1beta1
      served: true
      storage: false
      subresources: {status: {}}
      additionalPrinterColumns: *columns
      schema: *schema
