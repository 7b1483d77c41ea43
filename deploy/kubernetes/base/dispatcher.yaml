apiVersion: apps/v1
kind: Deployment
metadata:
  name: dispatcher
spec:
  # With more replicas, Prometheus would have to scrape each pod, and not the service.
  replicas: 1
  selector:
    matchLabels: {app: dispatcher}
  template:
    metadata:
      labels: {app: dispatcher}
    spec:
      containers:
        - name: pixmill
          image: pixmill-cpu:0.1.0
          args: [dispatcher]
          ports: [{name: http, containerPort: 9464}]
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: dispatcher
spec:
  selector: {app: dispatcher}
  ports: [{name: http, port: 9464, targetPort: http}]
  # Its metrics matter most while it is not ready.
  publishNotReadyAddresses: true
