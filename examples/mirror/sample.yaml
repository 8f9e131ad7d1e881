apiVersion: v1
kind: ConfigMap
metadata: {name: original}
data: {colour: green}
---
apiVersion: example.org/v1
kind: Mirror
metadata: {name: copy}
spec: {source: original}
