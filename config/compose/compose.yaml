# A server, an app and its sidecar, to try out: the server has no authentication. See docs/deploying.md.
name: redrive

x-locked-down: &locked-down
  user: "65532:65532"
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  nats:
    image: nats:2.12-alpine
    command: [--jetstream, --store_dir, /data, --http_port, "8222"]
    restart: unless-stopped
    volumes:
      - jetstream:/data
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:8222/healthz"]
      interval: 2s
      retries: 15

  # Creates the stream and exits. `docker compose run --rm cli nats ...` runs any other command.
  cli:
    image: natsio/nats-box
    command: [nats, stream, add, ORDERS, --subjects, "orders.>", --defaults]
    environment:
      NATS_URL: nats://nats:4222
    depends_on:
      nats: { condition: service_healthy }

  # Holds the loopback that the app and the sidecar share, so that either can restart without the other.
  pod:
    <<: *locked-down
    image: python:3-slim
    init: true
    command: [sleep, infinity]

  app:
    <<: *locked-down
    image: python:3-slim
    # As PID 1, Python would ignore SIGTERM.
    init: true
    command: [python3, -u, /app/handler.py]
    network_mode: service:pod
    volumes:
      - ../../examples/python:/app:ro

  redrive:
    <<: *locked-down
    build: ../..
    environment:
      NATS_URL: nats://nats:4222
      REDRIVE_STREAM: ORDERS
      REDRIVE_CONSUMER: billing
      REDRIVE_CREATE_CONSUMER: "true"
      REDRIVE_APP: http://127.0.0.1:8080
    network_mode: service:pod
    # Compose stops in the reverse order, so the app and the server outlive the drain.
    depends_on:
      nats: { condition: service_healthy }
      cli: { condition: service_completed_successfully }
      app: { condition: service_started }
    # Above REDRIVE_SHUTDOWN_GRACE (25s). Compose's own default, 10s, would cut the drain short.
    stop_grace_period: 35s

volumes:
  jetstream:
