# A DLQ for every consumer of the account, with no change to any app. See docs/deploying.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: redrive-watch
spec:
  # Each death still gets one entry. With two, the copy is made promptly while one is away.
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: redrive-watch }
  template:
    metadata:
      labels: { app.kubernetes.io/name: redrive-watch }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: redrive
          image: redrive:0.1.0 # where you pushed it
          args: [watch]
          env:
            - { name: NATS_URL, value: "nats://nats:4222" }
            - { name: NATS_CREDS, value: /etc/nats/nats.creds }
          ports:
            - { name: redrive-admin, containerPort: 9464 }
          livenessProbe:
            httpGet: { path: /healthz, port: redrive-admin }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: redrive-admin }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: { cpu: 100m, memory: 64Mi }
            limits: { memory: 256Mi }
          volumeMounts:
            # No subPath: with one, a rotated secret would never arrive.
            - { name: credentials, mountPath: /etc/nats, readOnly: true }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      volumes:
        - name: credentials
          secret: { secretName: redrive-watch-nats }
