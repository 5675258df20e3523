apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
spec:
  replicas: 2
  selector:
    matchLabels: {app: gateway}
  template:
    metadata:
      labels: {app: gateway}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: gateway}
      containers:
        - name: pixrinse
          image: pixrinse-gateway
          env:
            - name: PIXRINSE_SECRET
              valueFrom:
                secretKeyRef: {name: pixrinse, key: PIXRINSE_SECRET}
            - name: PIXRINSE_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: pixrinse, key: PIXRINSE_ADMIN_TOKEN}
            - name: PIXRINSE_API_KEYS
              valueFrom:
                secretKeyRef: {name: pixrinse, key: PIXRINSE_API_KEYS}
          ports: [{name: http, containerPort: 8000}]
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {cpu: "4", memory: 4Gi}  # It runs a decoding process for each core of its limit.
          volumeMounts: [{name: store, mountPath: /store}]
      volumes:
        - name: store
          persistentVolumeClaim: {claimName: store}
---
apiVersion: v1
kind: Service
metadata:
  name: gateway
spec:
  selector: {app: gateway}
  ports: [{name: http, port: 8000, targetPort: http}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: gateway}
