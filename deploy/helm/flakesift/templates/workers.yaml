{{- $labels := include "flakesift.labels" (list . "worker") }}
{{- $name := include "flakesift.name" . }}
{{- $tlsSecret := .Values.tls.workerSecretName | default .Values.tls.secretName }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-worker
  labels: {{- $labels | nindent 4 }}
spec:
  {{- if not .Values.worker.autoscaling.enabled }}
  replicas: {{ .Values.worker.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "flakesift.pod" (list . .Values.worker) | nindent 6 }}
      terminationGracePeriodSeconds: {{ add .Values.worker.drainSeconds 10 }}
      containers:
        - name: worker
          image: {{ .Values.worker.image | default (include "flakesift.image" .) | quote }}
          command: [flakesift]
          args:
            - worker
            - --coordinator={{ $tlsSecret | empty | ternary "http" "https" }}://{{ $name }}:7433
            - --work-dir=/cache
            - --log-format=json
            - --status-file=/cache/status
            - --drain-timeout={{ .Values.worker.drainSeconds }}s
            - {{ printf "--cache-size=%s" .Values.worker.cacheSize | quote }}
            {{- with .Values.worker.slots }}
            - --slots={{ . }}
            {{- end }}
            {{- range $label, $value := .Values.worker.labels }}
            - {{ printf "--label=%s=%v" $label $value | quote }}
            {{- end }}
            {{- if $tlsSecret }}
            - --tls-ca=/tls/ca.crt
            {{- end }}
            {{- if .Values.tls.workerSecretName }}
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            {{- end }}
            {{- range .Values.worker.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - { name: HOME, value: /home/flakesift }
            # The worker keeps a variable from the tests, which could read a file.
            - name: FLAKESIFT_TOKEN
              valueFrom:
                secretKeyRef: { name: {{ include "flakesift.tokens" . | quote }}, key: worker }
            {{- range .Values.worker.env }}
            - {{ toJson . }}
            {{- end }}
          readinessProbe:
            exec:
              command: [grep, -qx, connected, /cache/status]
            timeoutSeconds: 10
          # The file is rewritten even while the coordinator is away.
          livenessProbe:
            exec:
              command: [sh, -c, 'test -n "$(find /cache/status -mmin -2)"']
            timeoutSeconds: 10
            periodSeconds: 30
          resources: {{ toJson .Values.worker.resources }}
          securityContext: {{- include "flakesift.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - { name: cache, mountPath: /cache }
            - { name: tmp, mountPath: /tmp }
            - { name: home, mountPath: /home/flakesift }
            {{- if $tlsSecret }}
            - { name: tls, mountPath: /tls, readOnly: true }
            {{- end }}
      volumes:
        - { name: cache, emptyDir: { sizeLimit: {{ .Values.worker.cacheVolumeSize }} } }
        - { name: tmp, emptyDir: { sizeLimit: {{ .Values.worker.tmpVolumeSize }} } }
        - { name: home, emptyDir: {} }
        {{- with $tlsSecret }}
        - name: tls
          secret:
            secretName: {{ quote . }}
            defaultMode: 288
            {{- if not $.Values.tls.workerSecretName }}
            # Never the coordinator's key.
            items: [{ key: ca.crt, path: ca.crt }]
            {{- end }}
        {{- end }}
{{- with .Values.worker.autoscaling }}
{{- if .enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}-worker
  labels: {{- $labels | nindent 4 }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: {{ $name }}-worker }
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: {{ .targetCPUUtilization }} }
    {{- with .queueDepthPerWorker }}
    - type: External
      external:
        metric: { name: flakesift_queue_depth }
        target: { type: AverageValue, averageValue: {{ quote . }} }
    {{- end }}
{{- end }}
{{- end }}
