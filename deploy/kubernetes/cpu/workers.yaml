apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  selector:
    matchLabels: {app: worker}
  template:
    metadata:
      labels: {app: worker}
    spec:
      containers:
        - name: pixrinse
          image: pixrinse-worker
          # The pulse file appears once the worker is warm. A new pod first downloads and tunes its models.
          startupProbe:
            exec: {command: [test, -e, /tmp/pulse]}
            periodSeconds: 2
            failureThreshold: 600
          # A worker removes the file while it has no Redis, so a restart comes only after five minutes of failures.
          readinessProbe:
            exec: {command: [test, -e, /tmp/pulse]}
          livenessProbe:
            exec: {command: [sh, -c, find /tmp/pulse -mmin -5 | grep -q .]}
            timeoutSeconds: 5
            failureThreshold: 30
          resources:
            requests: {cpu: "2", memory: 3Gi}
            limits: {cpu: "2", memory: 4Gi}  # The worker runs one stream for each core of its limit.
---
# The metric comes through prometheus-adapter, with the rule in docs/deployment.md.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: worker
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: worker}
  minReplicas: 2
  maxReplicas: 12
  metrics:
    - type: External
      external:
        metric: {name: pixrinse_queue_depth}
        target: {type: AverageValue, averageValue: "16"}
  behavior:
    scaleUp:
      policies: [{type: Pods, value: 2, periodSeconds: 120}]  # About as long as a new pod takes to warm up.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: worker}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: job-worker
spec:
  replicas: 1
  selector:
    matchLabels: {app: job-worker}
  template:
    metadata:
      labels: {app: job-worker}
    spec:
      containers:
        - name: pixrinse
          image: pixrinse-worker
          args: [worker, --jobs]
          env:
            - name: PIXRINSE_SECRET
              valueFrom:
                secretKeyRef: {name: pixrinse, key: PIXRINSE_SECRET}
          startupProbe:
            exec: {command: [test, -e, /tmp/pulse]}
            failureThreshold: 60
          readinessProbe:
            exec: {command: [test, -e, /tmp/pulse]}
          livenessProbe:
            exec: {command: [sh, -c, find /tmp/pulse -mmin -60 | grep -q .]}
            timeoutSeconds: 5
            failureThreshold: 30
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "4", memory: 8Gi}
          volumeMounts: [{name: store, mountPath: /store}]
      volumes:
        - name: store
          persistentVolumeClaim: {claimName: store}
