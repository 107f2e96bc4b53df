{{- /* A template of a chart that depends on this one. */}}
{{- $sidecar := dict "redrive" .Values.redrive "own" (dict "stream" "ORDERS" "consumer" "billing") }}
apiVersion: v1
kind: Pod
metadata:
  name: billing
spec:
  terminationGracePeriodSeconds: 45
  securityContext: {{ toJson .Values.redrive.podSecurityContext }}
  initContainers:
    - name: app
      image: billing:1.0.0
      restartPolicy: Always
      volumeMounts: [{ name: redrive-socket, mountPath: /run/app }]
  containers:
    {{- include "redrive.sidecar" $sidecar | nindent 4 }}
  volumes:
    {{- include "redrive.sidecarVolumes" $sidecar | nindent 4 }}
