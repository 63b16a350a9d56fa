# Set the five variables below, in the environment or in .env, and run `docker compose up`.
# This runs on Redis. `docker compose -f compose.postgres.yaml up` runs on PostgreSQL.
services:
  settlehook:
    build: { context: .., dockerfile: deploy/Dockerfile }
    depends_on: [redis]
    restart: unless-stopped
    stop_grace_period: 30s
    ports: ["8080:8080", "127.0.0.1:8081:8081"]
    volumes: ["./compose.toml:/etc/settlehook/settlehook.toml:ro"]
    environment:
      STORE_URL: redis://redis:6379
      OPS_TOKEN: ${OPS_TOKEN:?}
      SHOP_TOKEN: ${SHOP_TOKEN:?}
      SHOP_NOTIFY_URL: ${SHOP_NOTIFY_URL:?}
      SHOP_NOTIFY_SECRET: ${SHOP_NOTIFY_SECRET:?}
      EXPORTS_SECRET: ${EXPORTS_SECRET:?}

  redis:
    image: redis:8
    command: redis-server --appendonly yes --appendfsync always --maxmemory 1gb --maxmemory-policy noeviction
    restart: unless-stopped
    volumes: ["redis:/data"]

volumes:
  redis:
