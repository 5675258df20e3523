# List this file under `rule_files` in Prometheus's configuration. It expects the gateways' job to be named pixrinse.
groups:
  - name: pixrinse
    rules:
      - alert: PixrinseNoGateway
        expr: absent(up{job="pixrinse"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No gateway answers Prometheus.

      - alert: PixrinseNoWorker
        expr: max(pixrinse_workers) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: There is no warm worker, or no Redis.

      - alert: PixrinseOverloaded
        expr: sum(rate(pixrinse_refusals_total{code=~"overloaded|deadline_exceeded"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Requests are being shed or timing out. More workers are needed.

      - alert: PixrinseRedisOrStoreFailing
        expr: sum by (code) (increase(pixrinse_refusals_total{code=~"queue_unavailable|store_.*"}[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Redis or the store is down or full: callers get {{ $labels.code }}."

      - alert: PixrinseErrors
        expr: sum by (code) (increase(pixrinse_refusals_total{code=~"inference_failed|internal_error|damaged"}[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Callers get {{ $labels.code }}. Read the logs, and /admin/dead-letters."

      # An attacker who has only a key sends many variants of one image. Raise the threshold for callers who send video.
      - alert: PixrinseKeyIsProbing
        expr: sum by (caller) (increase(pixrinse_probes_total[15m])) > 20
        labels: {severity: warning}
        annotations:
          summary: "The key {{ $labels.caller }} has sent over 20 near-duplicate images in 15 minutes."
