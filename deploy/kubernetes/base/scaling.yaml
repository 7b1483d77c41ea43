# One replica starts for the first image, and another for each targetValue, which is about five
# minutes of its work. KEDA asks from its own namespace, so the URL includes ours.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: analyze
spec:
  scaleTargetRef: {name: analyze}
  minReplicaCount: 0
  maxReplicaCount: 20
  pollingInterval: 10
  cooldownPeriod: 300
  triggers:
    - type: metrics-api
      metadata:
        url: http://dispatcher.pixmill.svc:9464/backlog
        valueLocation: analyze
        targetValue: "5000"
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: caption
spec:
  scaleTargetRef: {name: caption}
  minReplicaCount: 0
  maxReplicaCount: 20
  pollingInterval: 10
  cooldownPeriod: 300
  triggers:
    - type: metrics-api
      metadata:
        url: http://dispatcher.pixmill.svc:9464/backlog
        valueLocation: caption
        targetValue: "300"
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: index
spec:
  scaleTargetRef: {name: index}
  minReplicaCount: 0
  # One process at a time writes the index.
  maxReplicaCount: 1
  pollingInterval: 10
  cooldownPeriod: 300
  triggers:
    - type: metrics-api
      metadata:
        url: http://dispatcher.pixmill.svc:9464/backlog
        valueLocation: index
        targetValue: "1000"
