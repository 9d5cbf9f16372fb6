{{- if not .Values.tokens.existingSecret }}
{{- $name := include "flakesift.tokens" . }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "flakesift.labels" (list . "coordinator") | nindent 4 }}
data:
  {{- range list "submit" "worker" "read" }}
  {{ . }}: {{ get $kept . | default (randAlphaNum 48 | b64enc) | quote }}
  {{- end }}
{{- end }}
