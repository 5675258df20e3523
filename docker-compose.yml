# docs/deployment.md says how to use this. The four secrets come from .env, and other settings from settings.env.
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
  env_file: [{path: settings.env, required: false}]
  depends_on:
    redis: {condition: service_healthy}

x-redis-url: &redis-url
  PIXRINSE_REDIS_URL: redis://:${REDIS_PASSWORD:?see docs/deployment.md}@redis:6379

x-secret: &secret
  PIXRINSE_SECRET: ${PIXRINSE_SECRET:?see docs/deployment.md}

x-gateway: &gateway
  <<: *pixrinse
  build: {context: ., target: gateway}
  environment:
    <<: [*redis-url, *secret]
    PIXRINSE_ADMIN_TOKEN: ${PIXRINSE_ADMIN_TOKEN:?see docs/deployment.md}
    PIXRINSE_API_KEYS: ${PIXRINSE_API_KEYS:?see docs/deployment.md}
    PIXRINSE_TRUSTED_PROXIES: 10.203.0.10
  volumes: ["store:/store", /tmp]

x-worker: &worker
  <<: *pixrinse
  build: {context: ., target: worker}
  environment: *redis-url
  volumes: ["models:/data", /tmp]

x-job-worker: &job-worker
  <<: *worker
  command: [worker, --jobs]
  environment:
    <<: [*redis-url, *secret]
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
    image: nginxinc/nginx-unprivileged:stable-alpine
    entrypoint: [nginx, -p, /tmp, -c, /etc/nginx/nginx.conf, -e, stderr]
    ports: ["${LISTEN:-127.0.0.1:8000}:8080"]
    volumes: ["./deploy/nginx.conf:/etc/nginx/nginx.conf:ro"]
    tmpfs: ["/tmp:size=2g,mode=1777"]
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
    image: redis:7-alpine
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
