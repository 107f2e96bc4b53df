{{- if .Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "redrive.name" (list . "metrics") }}
  labels: {{ toJson .Values.podMonitor.labels }}
spec:
  # Any pod of this namespace that has the port, so also the sidecars of other charts.
  selector: {}
  podMetricsEndpoints:
    - port: redrive-admin
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "redrive.name" (list . "alerts") }}
  labels: {{ toJson .Values.alerts.labels }}
spec:
  {{- .Files.Get "alerts.yml" | required "alerts.yml is missing from the chart" | fromYaml | toYaml | nindent 2 }}
{{- end }}
