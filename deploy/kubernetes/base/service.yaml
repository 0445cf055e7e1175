# Only for Prometheus to find each worker, ready or not. Work arrives through Kafka.
apiVersion: v1
kind: Service
metadata:
  name: fyke
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "8080"
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  ports:
    - { name: http, port: 8080, targetPort: http }
