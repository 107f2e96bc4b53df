# Turns everything on, for `make chart`.
image: { repository: redrive }
imagePullSecrets: [{ name: registry }]
nats: { credentialsSecret: nats }
env: { REDRIVE_DLQ_MAX_BYTES: 1073741824 }
envSecrets: [settings]
console: { enabled: true, tokenSecret: console, host: redrive.example, readOnly: true, hideBodies: true }
apps:
  billing:
    image: billing:1.0.0
    stream: ORDERS
    consumer: billing
    replicas: 0
    credentialsSecret: billing-nats
    container:
      env: [{ name: APP_SOCKET, value: /run/app/app.sock }]
    env: { REDRIVE_MAX_ATTEMPTS: 10, REDRIVE_RETRY_QUEUE: off, REDRIVE_BACKOFF: null }
  shipping: { replicas: null, image: "shipping:2", stream: ORDERS, consumer: "2026", address: "http://127.0.0.1:8080" }
podMonitor: { enabled: true, labels: { release: prometheus } }
alerts: { enabled: true }
