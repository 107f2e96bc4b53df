{{- if .Values.watch.enabled }}
{{- $it := dict "root" . "name" "watch" "redrive" .Values "own" .Values.watch "args" (list "watch") }}
{{- include "redrive.deployment" $it }}
      containers:
        {{- include "redrive.container" $it | nindent 8 }}
        {{- include "redrive.adminPort" $it | nindent 8 }}
      volumes: {{ include "redrive.volumes" $it | default "[]" | indent 8 }}
{{- end }}
