# Scales an app and its sidecar on all that its consumer owes, down to zero. See docs/deploying.md.
#
# KEDA's own JetStream scaler reads the consumer's lag. That leaves out what waits in the retry queue or the replay
# queue, so it would scale to zero while retries are due, and nothing would send them.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: billing
spec:
  scaleTargetRef:
    name: redrive-billing
  minReplicaCount: 0
  maxReplicaCount: 10
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated:9090
        # `watch` reports this while no sidecar runs. Every watcher reports the same, hence max.
        query: max(redrive_backlog{stream="ORDERS", consumer="billing"})
        # Messages for each replica.
        threshold: "1000"
        # A backlog that is unknown is not zero.
        ignoreNullValues: "false"
