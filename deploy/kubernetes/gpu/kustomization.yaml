# The same deployment, with a GPU for each worker and job worker.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../cpu]

patches:
  - target: {kind: Deployment, name: ".*worker"}
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: all}
      spec:
        template:
          spec:
            containers:
              - name: pixrinse
                image: registry.example.com/pixrinse-worker-cuda:latest
                resources:
                  limits: {nvidia.com/gpu: 1, memory: 12Gi}
  - target: {kind: HorizontalPodAutoscaler}
    patch: |
      - {op: replace, path: /spec/metrics/0/external/target/averageValue, value: "96"}
