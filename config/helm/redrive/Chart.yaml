apiVersion: v2
name: redrive
description: A dead-letter and redelivery sidecar for NATS JetStream
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.29.0-0"
