# Set the six variables below, in the environment or in .env, and run `docker compose -f compose.postgres.yaml up`.
services:
  settlehook:
    build: { context: .., dockerfile: deploy/Dockerfile }
    depends_on: [postgres]
    restart: unless-stopped
    stop_grace_period: 30s
    ports: ["8080:8080", "127.0.0.1:8081:8081"]
    volumes: ["./compose.toml:/etc/settlehook/settlehook.toml:ro"]
    environment:
      STORE_URL: postgres://settlehook:${POSTGRES_PASSWORD:?}@postgres/settlehook
      OPS_TOKEN: ${OPS_TOKEN:?}
      SHOP_TOKEN: ${SHOP_TOKEN:?}
      SHOP_NOTIFY_URL: ${SHOP_NOTIFY_URL:?}
      SHOP_NOTIFY_SECRET: ${SHOP_NOTIFY_SECRET:?}
      EXPORTS_SECRET: ${EXPORTS_SECRET:?}

  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: settlehook
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: ["postgres:/var/lib/postgresql"]

volumes:
  postgres:
