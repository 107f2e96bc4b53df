{{- range $name, $own := .Values.apps }}
{{- if has $name (list "watch" "console") }}{{ fail (printf "the chart has a %s of its own; give that app another name" $name) }}{{ end }}
{{- $it := dict "root" $ "name" $name "redrive" $.Values "own" $own }}
{{- $app := dict "name" "app" "image" (required "an app needs its image" $own.image) "restartPolicy" "Always" }}
{{- $app = mergeOverwrite (dict "securityContext" (deepCopy $.Values.securityContext)) ($own.container | default dict) $app }}
{{- $_ := set $app "volumeMounts" (append ($app.volumeMounts | default list) (dict "name" "redrive-socket" "mountPath" "/run/app")) }}
---
{{ include "redrive.deployment" $it }}
      # REDRIVE_SHUTDOWN_GRACE (25s), then time for the last acks and for the app to stop.
      terminationGracePeriodSeconds: {{ $own.terminationGracePeriodSeconds | default 45 | int }}
      # An init container that restarts is stopped after the main one, so the app outlives the sidecar.
      initContainers:
        {{- list $app | toYaml | nindent 8 }}
      containers:
        {{- include "redrive.sidecar" $it | nindent 8 }}
      volumes:
        {{- include "redrive.sidecarVolumes" $it | nindent 8 }}
        {{- with $own.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}
