# For the Prometheus Operator. Apply it in the fleet's namespace.
# The dashboard, the alerts and the KEDA scaler need the labels job="reconfleet", namespace and pod.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: reconfleet
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: reconfleet
  podMetricsEndpoints:
    - port: metrics
