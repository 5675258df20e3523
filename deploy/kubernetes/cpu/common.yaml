# What gateways and both kinds of worker share.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: all
spec:
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    spec:
      terminationGracePeriodSeconds: 60  # Over PIXRINSE_DRAIN_S and PIXRINSE_TIMEOUT_S together.
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001  # Most shared volumes ignore it: see ../store-owner.yaml.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: pixrinse
          envFrom:
            - configMapRef: {name: settings}
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: pixrinse, key: REDIS_PASSWORD}
            - name: PIXRINSE_REDIS_URL
              value: copied from the settings in kustomization.yaml
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
