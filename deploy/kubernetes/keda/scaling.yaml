apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: fyke
spec:
  scaleTargetRef: { name: fyke }
  # Never zero: idle streams close and reward windows end even when no input comes.
  minReplicaCount: 1
  maxReplicaCount: 12
  advanced:
    horizontalPodAutoscalerConfig:
      # Each change moves partitions, and a new pod compiles first, so change seldom.
      behavior:
        scaleUp:
          stabilizationWindowSeconds: 60
          policies: [{ type: Percent, value: 100, periodSeconds: 120 }]
        scaleDown:
          stabilizationWindowSeconds: 600
          policies: [{ type: Pods, value: 1, periodSeconds: 300 }]
  triggers:
    # With no topic named, this is the lag on all of the group's topics.
    - type: kafka
      metadata:
        bootstrapServers: kafka.example.com:9093
        consumerGroup: fyke
        lagThreshold: "1000000"
        offsetResetPolicy: earliest
        sasl: scram_sha512
        tls: enable
      authenticationRef: { name: fyke-kafka }
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: fyke-kafka
spec:
  secretTargetRef:
    - { parameter: username, name: fyke-kafka, key: username }
    - { parameter: password, name: fyke-kafka, key: password }
    - { parameter: ca, name: fyke-kafka, key: ca.crt }
