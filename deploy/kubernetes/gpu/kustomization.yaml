# The same deployment, with a GPU for each worker and job worker.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: pixrinse
resources: [../cpu]

images:
  - {name: pixrinse-worker-cuda, newName: registry.example.com/pixrinse-worker-cuda, newTag: 0.6.1}

# These replace the same settings in ../cpu.
configMapGenerator:
  - name: settings
    behavior: merge
    literals:
      # The autoscaler watches the queue, so it must have room for 96 images for each of 12 workers.
      - PIXRINSE_QUEUE_SIZE=1280

patches:
  - target: {kind: Deployment, name: ".*worker"}
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: all}
      spec:
        strategy:
          # An old pod goes first, as the new one may need its GPU.
          rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
        template:
          spec:
            containers:
              - name: pixrinse
                image: pixrinse-worker-cuda
                env:
                  # With this set, a worker that cannot use the GPU stops.
                  - {name: CUDA_VISIBLE_DEVICES, value: "0"}
                resources:
                  limits: {nvidia.com/gpu: 1, memory: 12Gi}
  - target: {kind: HorizontalPodAutoscaler}
    patch: |
      - {op: replace, path: /spec/metrics/0/external/target/averageValue, value: "96"}
