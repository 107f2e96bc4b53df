{{- with .Values.console }}
{{- if .enabled }}
{{- $args := list "console" "--listen=0.0.0.0:8223" (ternary "--read-only" "" .readOnly) (ternary "--hide-bodies" "" .hideBodies) | compact }}
{{- $token := required "set console.tokenSecret to a Secret with the key token" .tokenSecret }}
{{- $service := include "redrive.name" (list $ "console") | trimAll `"` }}
{{- $hosts := list .host $service (printf "%s.%s" $service $.Release.Namespace) (printf "%s.%s.svc" $service $.Release.Namespace) }}
{{- $env := dict "REDRIVE_CONSOLE_HOST" (compact $hosts | join ",") }}
{{- /* One replica, since it keeps its jobs and its samples in memory. */}}
{{- $it := dict "root" $ "name" "console" "redrive" $.Values "own" (omit . "replicas") "args" $args "token" $token "env" $env }}
{{- include "redrive.deployment" $it }}
      containers:
        {{- include "redrive.container" $it | nindent 8 }}
          ports:
            - { name: http, containerPort: 8223 }
          readinessProbe:
            httpGet: { path: /, port: http }
          livenessProbe:
            httpGet: { path: /, port: http }
            timeoutSeconds: 5
      volumes: {{ include "redrive.volumes" $it | default "[]" | indent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "redrive.name" (list $ "console") }}
  labels: {{ include "redrive.labels" (list $ "console") }}
spec:
  selector: {{ include "redrive.labels" (list $ "console") }}
  ports:
    - { name: http, port: 8223, targetPort: http }
{{- end }}
{{- end }}
