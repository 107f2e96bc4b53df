{{/*
For your own chart: "redrive.sidecar" gives the sidecar's container, and "redrive.sidecarVolumes" its volumes. Both take
  dict "redrive" THE_VALUES_OF_THIS_CHART "own" (dict "stream" "ORDERS" "consumer" "billing")
where "own" may also have address, credentialsSecret, env, envSecrets and resources, as under apps in values.yaml.
*/}}
{{- define "redrive.sidecar" -}}
{{- $env := dict
  "REDRIVE_STREAM" (required "an app needs its stream" .own.stream)
  "REDRIVE_CONSUMER" (required "an app needs its consumer" .own.consumer)
  "REDRIVE_APP" (.own.address | default "unix:///run/app/app.sock") }}
{{- include "redrive.container" (merge (dict "args" (list "run") "env" $env "socket" true) .) }}
{{ include "redrive.adminPort" . }}
{{- end }}

{{- define "redrive.sidecarVolumes" -}}
- name: redrive-socket
  emptyDir: { medium: Memory, sizeLimit: 1Mi }
{{- include "redrive.volumes" . }}
{{- end }}

{{/* It takes redrive and own, as above, and args, env, token and socket. */}}
{{- define "redrive.container" -}}
{{- $credentials := .own.credentialsSecret | default .redrive.nats.credentialsSecret }}
{{- $defaults := dict "NATS_URL" .redrive.nats.url "REDRIVE_ADMIN_ADDR" "0.0.0.0:9464" }}
{{- if $credentials }}{{ $_ := set $defaults "NATS_CREDS" "/etc/nats/nats.creds" }}{{ end -}}
- name: redrive
  {{- $repository := required "set image.repository to where you pushed redrive's image" .redrive.image.repository }}
  {{- if kindIs "float64" .redrive.image.tag }}{{ fail "put image.tag in quotes, or YAML reads it as a number" }}{{ end }}
  image: {{ printf "%s:%v" $repository .redrive.image.tag | quote }}
  imagePullPolicy: {{ .redrive.image.pullPolicy }}
  args: {{ toJson .args }}
  env:
    {{- range $name, $value := mergeOverwrite $defaults (.redrive.env | default dict) (.env | default dict) (.own.env | default dict) }}
    {{- /* YAML reads on and off as booleans, and toString would write a large number with an exponent. */}}
    {{- if and (kindIs "bool" $value) (hasPrefix "REDRIVE_" $name) }}{{ $value = ternary "on" "off" $value }}{{ end }}
    {{- if not (has (toJson $value) (list "null" `""`)) }}
    - { name: {{ quote $name }}, value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }} }
    {{- end }}
    {{- end }}
    {{- with .token }}
    - name: REDRIVE_CONSOLE_TOKEN
      valueFrom: { secretKeyRef: { name: {{ quote . }}, key: token } }
    {{- end }}
  {{- with concat (.redrive.envSecrets | default list) (.own.envSecrets | default list) }}
  envFrom:
    {{- range . }}
    - secretRef: { name: {{ quote . }} }
    {{- end }}
  {{- end }}
  resources: {{ .own.resources | default .redrive.resources | toJson }}
  securityContext: {{ toJson .redrive.securityContext }}
  {{- if or .socket $credentials }}
  volumeMounts:
    {{- if .socket }}
    - { name: redrive-socket, mountPath: /run/app }
    {{- end }}
    {{- if $credentials }}
    {{- /* No subPath: with one, a rotated secret would never arrive. */}}
    - { name: redrive-credentials, mountPath: /etc/nats, readOnly: true }
    {{- end }}
  {{- end }}
{{- end }}

{{- define "redrive.adminPort" }}  ports:
    - { name: redrive-admin, containerPort: 9464 }
  livenessProbe:
    httpGet: { path: /healthz, port: redrive-admin }
    timeoutSeconds: 5
  readinessProbe:
    httpGet: { path: /readyz, port: redrive-admin }
    periodSeconds: 5
    timeoutSeconds: 5
{{- end }}

{{- define "redrive.volumes" }}
{{- with .own.credentialsSecret | default .redrive.nats.credentialsSecret }}
- name: redrive-credentials
  secret: { secretName: {{ quote . }} }
{{- end }}
{{- end }}

{{/* These take the root and a component's name, as a list. */}}
{{- define "redrive.name" -}}
{{ printf "%s-%s" (first .).Release.Name (last .) | trunc 63 | trimSuffix "-" | quote }}
{{- end }}

{{- define "redrive.labels" -}}
{{ dict "app.kubernetes.io/name" "redrive" "app.kubernetes.io/instance" (first .).Release.Name "app.kubernetes.io/component" (last .) | toJson }}
{{- end }}

{{/* A Deployment, as far as its pod's containers. */}}
{{- define "redrive.deployment" -}}
{{- $names := list .root .name -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "redrive.name" $names }}
  labels: {{ include "redrive.labels" $names }}
spec:
  {{- if not (kindIs "invalid" .own.replicas) }}
  replicas: {{ int .own.replicas }}
  {{- end }}
  selector:
    matchLabels: {{ include "redrive.labels" $names }}
  template:
    metadata:
      labels: {{ include "redrive.labels" $names }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .redrive.imagePullSecrets }}
      securityContext: {{ toJson .redrive.podSecurityContext }}
{{- end }}
