{{- if .Values.networkPolicy.enabled }}
{{- $coordinator := include "flakesift.labels" (list . "coordinator") }}
{{- $worker := include "flakesift.labels" (list . "worker") }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "flakesift.name" . }}-coordinator
  labels: {{- $coordinator | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- $coordinator | nindent 6 }}
  # It connects to nothing but its webhooks.
  policyTypes: [Ingress, Egress]
  {{- if .Values.coordinator.webhookSecretName }}
  egress:
    - ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
    {{- range .Values.networkPolicy.workerEgress }}
    - {{ toJson . }}
    {{- end }}
  {{- end }}
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- $worker | nindent 14 }}
      ports: [{ port: 7433 }]
    {{- with .Values.networkPolicy.clients }}
    - from: {{ toJson . }}
      ports: [{ port: 7433 }, { port: 7434 }]
    {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "flakesift.name" . }}-worker
  labels: {{- $worker | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- $worker | nindent 6 }}
  # Nothing connects to it.
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: {{- $coordinator | nindent 14 }}
      ports: [{ port: 7433 }]
    - ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
    {{- range .Values.networkPolicy.workerEgress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
