# docs/deployment.md says how to use this. The four secrets come from .env, and other settings from settings.env.
# No pixrinse service has `environment`, which would override settings.env. The defaults are in deploy/compose/.
name: pixrinse

x-hardened: &hardened
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}

x-pixrinse: &pixrinse
  <<: *hardened
  init: true
  stop_grace_period: 60s
  depends_on:
    redis: {condition: service_healthy}

x-settings: &settings {path: settings.env, required: false}

x-gateway: &gateway
  <<: *pixrinse
  build: {context: ., target: gateway}
  env_file: [deploy/compose/redis.env, deploy/compose/secret.env, deploy/compose/gateway.env, *settings]
  volumes: ["store:/store", /tmp]

x-worker: &worker
  <<: *pixrinse
  build:
    context: .
    target: worker
    args: {TORCH_INDEX: "${TORCH_INDEX:-}"}
  env_file: [deploy/compose/redis.env, *settings]
  volumes: ["models:/data", /tmp]

x-job-worker: &job-worker
  <<: *worker
  command: [worker, --jobs]
  cpu_shares: 335  # Against the usual 1024. A process's own niceness counts only within its container.
  env_file: [deploy/compose/redis.env, deploy/compose/secret.env, *settings]
  volumes: ["models:/data", "store:/store", /tmp]

x-gpu: &gpu
  profiles: [gpu]
  build: {context: ., target: worker-cuda}
  deploy:
    resources:
      reservations:
        devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

services:
  nginx:
    <<: *hardened
    image: nginxinc/nginx-unprivileged:1.28-alpine
    entrypoint: [nginx, -p, /tmp, -c, /etc/nginx/nginx.conf, -e, stderr]
    ports: ["${LISTEN:-127.0.0.1:8000}:8080"]
    volumes: ["./deploy/nginx.conf:/etc/nginx/nginx.conf:ro"]
    tmpfs: ["/tmp:size=16m,mode=1777"]
    networks:
      default: {ipv4_address: 10.203.0.10}
    healthcheck:
      test: [CMD, wget, -qO-, "http://127.0.0.1:8080/healthz"]
      interval: 10s
      start_period: 1m

  # The addresses are fixed because nginx would not look a name up again when a container is replaced.
  gateway-1:
    <<: *gateway
    networks:
      default: {ipv4_address: 10.203.0.11}

  gateway-2:
    <<: *gateway
    networks:
      default: {ipv4_address: 10.203.0.12}

  worker-1: *worker
  worker-2: *worker
  job-worker: *job-worker

  gpu-worker:
    <<: [*gpu, *worker]

  gpu-job-worker:
    <<: [*gpu, *job-worker]

  redis:
    <<: *hardened
    image: redis:7.4-alpine
    user: redis
    # Each rewrite of the append-only file copies the whole queue, so they are kept rare and cheap.
    command: >-
      redis-server --appendonly yes --save "" --maxmemory 512mb --maxmemory-policy noeviction
      --auto-aof-rewrite-min-size 256mb --rdbcompression no
      --requirepass ${REDIS_PASSWORD:?see docs/deployment.md}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?see docs/deployment.md}
    volumes: ["redis:/data"]
    healthcheck:
      test: redis-cli ping | grep -q PONG
      interval: 5s

networks:
  default:
    ipam:
      config: [{subnet: 10.203.0.0/24, ip_range: 10.203.0.128/25}]

volumes:
  models:
  redis:
  store:
