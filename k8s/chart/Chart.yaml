apiVersion: v2
name: reconfleet
description: Kubernetes controllers, sharded over a fleet of Celery workers
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
