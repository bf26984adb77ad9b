# The whole service. It needs a .env: see docs/deployment.md.
name: shaderaudit

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: [no-new-privileges]
  logging:
    driver: json-file
    options: {max-size: 50m}

x-health: &health
  interval: 5s
  timeout: 5s
  retries: 12
  start_period: 1m

x-queue: &queue
  # Docker hands the host's proxy to every container, and it cannot reach these.
  no_proxy: &direct api,localhost,127.0.0.1,${NO_PROXY:-}
  NO_PROXY: *direct
  SHADERAUDIT_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
  SHADERAUDIT_WORKER_TOKEN: ${SHADERAUDIT_WORKER_TOKEN:?set it in .env}

services:
  # Migrates the database as it starts.
  api:
    <<: *service
    image: ${API_IMAGE:-shaderaudit-api}
    build:
      context: .
      target: api
      args: [BASE_IMAGE]
    environment:
      <<: *queue
      SHADERAUDIT_DATABASE_URL: postgresql://shaderaudit@postgres/shaderaudit
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
      # These come from .env, if they are there.
      SHADERAUDIT_PUBLIC_URL:
      SHADERAUDIT_STORAGE_URL:
      AWS_ENDPOINT_URL:
      AWS_REGION:
      AWS_ACCESS_KEY_ID:
      AWS_SECRET_ACCESS_KEY:
      SHADERAUDIT_LEASE_SECONDS:
      SHADERAUDIT_RETENTION_DAYS:
      SHADERAUDIT_MAX_UPLOAD_MB:
      SHADERAUDIT_MAX_BUILDS:
      SHADERAUDIT_MAX_QUEUED_BUILDS:
      SHADERAUDIT_MAX_QUEUED_JOBS:
    ports: ["${LISTEN:-127.0.0.1:8000}:8000"]
    volumes: [blobs:/var/lib/shaderaudit]
    networks: [outside, work, store]
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: python3 -c "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"

  # Runs untrusted compiles, so it reaches only the API and Redis.
  worker:
    <<: *service
    image: ${WORKER_IMAGE:-shaderaudit-worker}
    build:
      context: .
      target: worker
      args: [BASE_IMAGE, COMPILERS, DXC_VERSION, DXC_URL, DXC_SHA256]
    init: true
    environment:
      <<: *queue
      SHADERAUDIT_URL: http://api:8000
    # bubblewrap must make namespaces and mount /proc. It needs no capability for that.
    security_opt:
      - no-new-privileges
      - seccomp=unconfined
      - apparmor=unconfined
      - ${UNMASK_PROC:-systempaths=unconfined}
    stop_grace_period: 20s
    networks: [work]
    depends_on:
      api: {condition: service_healthy}
    healthcheck:
      <<: *health
      interval: 30s
      test: python3 -c "import urllib.request as r; r.urlopen('http://api:8000/readyz')"

  postgres:
    <<: *service
    image: ${POSTGRES_IMAGE:-docker.io/library/postgres:17}
    user: postgres
    environment:
      POSTGRES_USER: shaderaudit
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: [database:/var/lib/postgresql/data]
    networks: [store]
    healthcheck:
      <<: *health
      # Over TCP: while the image creates the database, it listens on its socket alone.
      test: pg_isready --host 127.0.0.1 --username shaderaudit

  # Keeps nothing on disk: the database is the record, and the API sends again what is lost here.
  redis:
    <<: *service
    image: ${REDIS_IMAGE:-docker.io/library/redis:8}
    user: redis
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    command:
      - sh
      - -c
      - exec redis-server --requirepass "$$REDISCLI_AUTH" --maxmemory-policy noeviction --save ""
    networks: [work]
    healthcheck:
      <<: *health
      test: redis-cli ping | grep -x PONG

networks:
  outside:
  work: {internal: true}
  store: {internal: true}

volumes:
  blobs:
  database:
