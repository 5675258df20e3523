# Gives the store's volume to the user that pixrinse runs as, since most shared volumes ignore fsGroup.
# It runs as root, so it is no part of the deployment. Apply it once, if the store refuses writes.
apiVersion: batch/v1
kind: Job
metadata:
  name: store-owner
  namespace: pixrinse
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 3600
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: chown
          image: busybox:1.37
          command: [chown, "10001:10001", /store]
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN]}
          volumeMounts: [{name: store, mountPath: /store}]
      volumes:
        - name: store
          persistentVolumeClaim: {claimName: store}
