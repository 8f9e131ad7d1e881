apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.bench.example.org}
spec:
  group: bench.example.org
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties: {waitMs: {type: integer}, edit: {type: integer}}
            status:
              type: object
              properties: {observedGeneration: {type: integer}, pid: {type: integer}}
