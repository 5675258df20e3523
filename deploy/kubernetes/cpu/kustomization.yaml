# The Secret `pixrinse` is yours to make. See docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: pixrinse
resources: [redis.yaml, store.yaml, gateway.yaml, workers.yaml]

images:
  - {name: pixrinse-gateway, newName: registry.example.com/pixrinse-gateway, newTag: latest}
  - {name: pixrinse-worker, newName: registry.example.com/pixrinse-worker, newTag: latest}

# A change here rolls every pod.
configMapGenerator:
  - name: settings
    literals:
      - PIXRINSE_DRAIN_S=10

patches:
  - path: common.yaml
    target: {kind: Deployment}
