# The Secret `pixrinse` is yours to make. See docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: pixrinse
resources: [redis.yaml, store.yaml, gateway.yaml, workers.yaml]

images:
  - {name: pixrinse-gateway, newName: registry.example.com/pixrinse-gateway, newTag: 0.6.1}
  - {name: pixrinse-worker, newName: registry.example.com/pixrinse-worker, newTag: 0.6.1}

# A change here rolls every pod.
configMapGenerator:
  - name: settings
    literals:
      - PIXRINSE_DRAIN_S=10
      - PIXRINSE_REDIS_URL=redis://:$(REDIS_PASSWORD)@redis:6379

patches:
  - path: common.yaml
    target: {kind: Deployment}

# Kubernetes fills in $(REDIS_PASSWORD) only under `env`, so the setting above is copied there.
replacements:
  - source: {kind: ConfigMap, name: settings, fieldPath: data.PIXRINSE_REDIS_URL}
    targets:
      - select: {kind: Deployment}
        fieldPaths: ["spec.template.spec.containers.0.env.[name=PIXRINSE_REDIS_URL].value"]
