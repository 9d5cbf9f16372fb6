{{- define "flakesift.name" -}}
{{ (contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name)) | trunc 40 | trimSuffix "-" }}
{{- end }}

{{- define "flakesift.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "flakesift.tokens" -}}
{{ .Values.tokens.existingSecret | default (printf "%s-tokens" (include "flakesift.name" .)) }}
{{- end }}

{{/* Takes the root context and a component. */}}
{{- define "flakesift.labels" -}}
app.kubernetes.io/name: {{ (first .).Chart.Name }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes the root context and a component's values. */}}
{{- define "flakesift.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson (first .).Values.image.pullSecrets }}
nodeSelector: {{ toJson (last .).nodeSelector }}
tolerations: {{ toJson (last .).tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {{ toJson ((last .).seccompProfile | default (dict "type" "RuntimeDefault")) }}
{{- end }}

{{- define "flakesift.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: { drop: [ALL] }
{{- end }}
