# See docs/deploying.md.

image:
  # Where you pushed the image. Required.
  repository: ""
  tag: "0.1.0"
  pullPolicy: IfNotPresent
imagePullSecrets: []

nats:
  # Make it empty if NATS_URL is in one of envSecrets.
  url: nats://nats:4222
  # A Secret with the key nats.creds. The watcher, the console and each app may name one of their own.
  credentialsSecret: ""

# Settings for every redrive container, such as REDRIVE_NAMESPACE or OTEL_EXPORTER_OTLP_ENDPOINT.
env: {}
# Secrets whose keys are settings, such as NATS_USER and NATS_PASSWORD.
envSecrets: []
# Raise the limit when you raise REDRIVE_MEMORY.
resources:
  requests: { cpu: 100m, memory: 64Mi }
  limits: { memory: 256Mi }

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: { type: RuntimeDefault }
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }

# The watcher, the console and each app also take credentialsSecret, env, envSecrets and resources.

# A DLQ for every consumer of the account, and the backlogs that an autoscaler needs.
watch:
  enabled: true
  # Each death still gets one entry. With two, the copy is made promptly while one is away.
  replicas: 2

console:
  enabled: false
  # A Secret with the key token. Required, so that the token is in no log.
  tokenSecret: ""
  # The name of the Ingress or proxy in front of it. A port-forward needs none.
  host: ""
  readOnly: false
  hideBodies: false

# Each is a Deployment of an app and its sidecar:
#   billing:
#     image: billing:1.0.0
#     stream: ORDERS
#     consumer: billing
#     # Leave it out if an autoscaler sets it.
#     replicas: 2
#     # Where the app listens. /run/app is shared.
#     address: unix:///run/app/app.sock
#     # More fields of the app's container.
#     container:
#       env: [{ name: APP_SOCKET, value: /run/app/app.sock }]
#     env: { REDRIVE_MAX_ATTEMPTS: 10 }
#     # The pod's.
#     volumes: []
#     terminationGracePeriodSeconds: 45
apps: {}

# These need the Prometheus Operator.
podMonitor:
  enabled: false
  labels: {}
alerts:
  enabled: false
  labels: {}
