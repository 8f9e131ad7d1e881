# samples.py makes 50 numbered copies of the HTTPRoute, and 6 of the Workspace for the teams.
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: amazon-vpc-lattice}
spec: {controllerName: application-networking.k8s.aws/gateway-api-controller}
---
# A Gateway stands for the service network of the same name.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: demo, namespace: default}
spec:
  gatewayClassName: amazon-vpc-lattice
  listeners:
    - {name: http, protocol: HTTP, port: 80}
    - {name: https, protocol: HTTPS, port: 443, tls: {mode: Terminate, certificateRefs: [{name: unused}]}}
    - {name: tls, protocol: TLS, port: 8443, tls: {mode: Passthrough}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop, namespace: default}
spec:
  replicas: 2
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec: {containers: [{name: shop, image: shop}]}
---
apiVersion: v1
kind: Service
metadata: {name: shop, namespace: default}
spec:
  selector: {app: shop}
  ports: [{name: web, port: 80, targetPort: 8080}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: web, namespace: default}
spec:
  parentRefs: [{name: demo, sectionName: http}]
  rules:
    - matches: [{path: {type: PathPrefix, value: /shop}}]
      backendRefs: [{name: shop, port: 80}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: GRPCRoute
metadata: {name: cart, namespace: default}
spec:
  parentRefs: [{name: demo, sectionName: https}]
  rules:
    - matches: [{method: {service: shop.Cart, method: Add}}]
      backendRefs: [{name: shop, port: 80}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: TLSRoute
metadata: {name: payments, namespace: default}
spec:
  parentRefs: [{name: demo, sectionName: tls}]
  hostnames: [payments.example.com]
  rules:
    - backendRefs: [{name: shop, port: 80}]
---
apiVersion: tf.m.upbound.io/v1beta1
kind: ClusterProviderConfig
metadata: {name: default}
spec: {}
---
apiVersion: tf.upbound.io/v1beta1
kind: ProviderConfig
metadata: {name: default}
spec: {}
---
apiVersion: v1
kind: Namespace
metadata: {name: team-a}
---
apiVersion: v1
kind: Namespace
metadata: {name: team-b}
---
# A cluster-scoped Workspace runs as the worker. samples.py gives its module to each team too.
apiVersion: tf.upbound.io/v1beta1
kind: Workspace
metadata: {name: platform}
spec:
  forProvider:
    source: Inline
    module: |
      variable "name" {}
      resource "terraform_data" "greeting" { input = "Hello, ${var.name}" }
      output "greeting" { value = terraform_data.greeting.output }
      # This file is the worker's own, beside the module's folder.
      output "confined" { value = !can(file("${path.cwd}.run/lock")) }
    vars: [{key: name, value: platform}]
