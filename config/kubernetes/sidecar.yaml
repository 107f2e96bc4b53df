# An app and its sidecar in one pod. Needs Kubernetes 1.29 or later. See docs/deploying.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: billing }
  template:
    metadata:
      labels: { app.kubernetes.io/name: billing }
    spec:
      # REDRIVE_SHUTDOWN_GRACE (25s), then time for the last acks and for the app to stop.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      # The app goes here on purpose. An init container with restartPolicy Always starts before the
      # main container and gets SIGTERM only after that has exited, so the app outlives the drain.
      initContainers:
        - name: app
          image: billing:1.0.0 # your app
          restartPolicy: Always
          env:
            # However your app is told where to listen.
            - { name: APP_SOCKET, value: /run/app/app.sock }
          volumeMounts:
            - { name: socket, mountPath: /run/app }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      containers:
        - name: redrive
          image: redrive:0.1.0 # where you pushed it
          args: [run]
          env:
            - { name: NATS_URL, value: "nats://nats:4222" }
            - { name: NATS_CREDS, value: /etc/nats/nats.creds }
            - { name: REDRIVE_STREAM, value: ORDERS }
            - { name: REDRIVE_CONSUMER, value: billing }
            - { name: REDRIVE_APP, value: "unix:///run/app/app.sock" }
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
            - { name: socket, mountPath: /run/app }
            # No subPath: with one, a rotated secret would never arrive.
            - { name: credentials, mountPath: /etc/nats, readOnly: true }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
      volumes:
        - name: socket
          emptyDir: { medium: Memory, sizeLimit: 1Mi }
        - name: credentials
          secret: { secretName: billing-nats }
