apiVersion: apps/v1
kind: Deployment
metadata:
  name: fyke
spec:
  replicas: 3
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: fyke }
      containers:
        - name: worker
          image: fyke
          args: [serve, /etc/fyke/settings/fyke.toml]
          env:
            - name: FYKE_KAFKA__SASL_USERNAME
              valueFrom:
                secretKeyRef: { name: fyke-kafka, key: username }
          ports:
            - { name: http, containerPort: 8080 }
          # The port answers while kernels compile, but slowly.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 15
            timeoutSeconds: 10
            failureThreshold: 4
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          # No CPU limit: throttling would delay heartbeats and commits.
          resources:
            requests: { cpu: "1", memory: 768Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: settings, mountPath: /etc/fyke/settings, readOnly: true }
            - { name: rules, mountPath: /etc/fyke/rules, readOnly: true }
            - { name: credentials, mountPath: /etc/fyke/credentials, readOnly: true }
            - { name: cache, mountPath: /var/cache/fyke }
      volumes:
        - name: settings
          configMap: { name: fyke-settings }
        - name: rules
          configMap: { name: fyke-rules }
        - name: credentials
          secret: { secretName: fyke-kafka, defaultMode: 0440 }
        - name: cache
          emptyDir: { sizeLimit: 512Mi }
