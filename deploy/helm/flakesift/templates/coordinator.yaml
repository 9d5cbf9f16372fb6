{{- $labels := include "flakesift.labels" (list . "coordinator") }}
{{- if and .Values.tls.workerSecretName (not .Values.tls.secretName) }}
{{- fail "tls.workerSecretName needs tls.secretName" }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "flakesift.name" . }}
  labels: {{- $labels | nindent 4 }}
  annotations: {{ toJson .Values.coordinator.service.annotations }}
spec:
  type: {{ .Values.coordinator.service.type }}
  selector: {{- $labels | nindent 4 }}
  ports:
    - { name: grpc, port: 7433, targetPort: grpc }
    - { name: http, port: 7434, targetPort: http }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "flakesift.name" . }}-coordinator
  labels: {{- $labels | nindent 4 }}
spec:
  # A store has one coordinator.
  replicas: 1
  serviceName: {{ include "flakesift.name" . }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "flakesift.pod" (list . .Values.coordinator) | nindent 6 }}
      terminationGracePeriodSeconds: 30
      containers:
        - name: coordinator
          image: {{ include "flakesift.image" . | quote }}
          args:
            - coordinator
            - --listen=0.0.0.0:7433
            - --http=0.0.0.0:7434
            - --store=/data/store
            - --log-format=json
            - --submit-token-file=/tokens/submit
            - --worker-token-file=/tokens/worker
            - --read-token-file=/tokens/read
            - {{ printf "--cache-size=%s" .Values.coordinator.cacheSize | quote }}
            {{- with .Values.coordinator.keepJobs }}
            - {{ printf "--keep-jobs=%s" . | quote }}
            {{- end }}
            {{- if .Values.tls.secretName }}
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            {{- end }}
            {{- if .Values.tls.workerSecretName }}
            - --tls-client-ca=/tls/ca.crt
            {{- end }}
            {{- range .Values.coordinator.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with .Values.coordinator.webhookSecretName }}
          envFrom:
            - secretRef: { name: {{ quote . }} }
          {{- end }}
          ports:
            - { name: grpc, containerPort: 7433 }
            - { name: http, containerPort: 7434 }
          {{- if .Values.tls.secretName }}
          # The kubelet has no client certificate, and its gRPC probe has no TLS.
          readinessProbe:
            tcpSocket: { port: grpc }
            periodSeconds: 5
          livenessProbe:
            tcpSocket: { port: grpc }
            failureThreshold: 30
          {{- else }}
          readinessProbe:
            grpc: { port: 7433 }
            periodSeconds: 5
          # Rebuilding large jobs after a restart can take minutes.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 10
            failureThreshold: 30
          {{- end }}
          resources: {{ toJson .Values.coordinator.resources }}
          securityContext: {{- include "flakesift.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: tokens, mountPath: /tokens, readOnly: true }
            {{- if .Values.tls.secretName }}
            - { name: tls, mountPath: /tls, readOnly: true }
            {{- end }}
      volumes:
        - name: tokens
          secret: { secretName: {{ include "flakesift.tokens" . | quote }}, defaultMode: 288 }
        {{- with .Values.tls.secretName }}
        - name: tls
          secret: { secretName: {{ quote . }}, defaultMode: 288 }
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.coordinator.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.coordinator.storage.size }}
