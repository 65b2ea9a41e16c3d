{{- $defaults := .Values.sandboxes.defaults | default dict }}
{{- $probe := dict "httpGet" (dict "path" "/healthz" "port" "api" "scheme" (ternary "HTTP" "HTTPS" (empty .Values.tlsSecret))) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "hutch.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "hutch.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "hutch.selector" . | nindent 8 }}
      annotations:
        hutch/settings: {{ include (print $.Template.BasePath "/config.yaml") . | sha256sum }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "hutch.selector" . | nindent 14 }}
      {{- with $defaults.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      containers:
        - name: server
          image: {{ .Values.image | quote }}
          {{- with $defaults.imagePullPolicy }}
          imagePullPolicy: {{ . }}
          {{- end }}
          args:
            - serve
            - --listen=0.0.0.0:7480
            - --audit=/dev/stdout
            - --policy=/run/hutch/settings/policy.json
            - --isolation=kubernetes
            - --kubernetes=/run/hutch/settings/kubernetes.yaml
            {{- with .Values.domain }}
            - {{ printf "--domain=%s" . | quote }}
            {{- end }}
            {{- if .Values.tlsSecret }}
            - --tls-cert=/run/hutch/tls/tls.crt
            - --tls-key=/run/hutch/tls/tls.key
            {{- end }}
            {{- range .Values.args }}
            - {{ quote . }}
            {{- end }}
          env: {{ toJson .Values.env }}
          envFrom: {{ toJson .Values.envFrom }}
          ports:
            - {name: api, containerPort: 7480}
          # It answers once it has tried the NetworkPolicy, and knows every sandbox. It goes on
          # answering while the Kubernetes API is down, since running sandboxes still work then.
          startupProbe: {{ merge (dict "periodSeconds" 1 "failureThreshold" 400) $probe | toJson }}
          readinessProbe: {{ merge (dict "periodSeconds" 2 "timeoutSeconds" 2 "httpGet" (dict "path" "/readyz")) $probe | toJson }}
          livenessProbe: {{ merge (dict "timeoutSeconds" 10 "failureThreshold" 6) $probe | toJson }}
          # Until every node has stopped sending it new connections.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # Not beneath /etc, which the gateway may read.
          volumeMounts:
            - {name: state, mountPath: /var/lib/hutch}
            - {name: settings, mountPath: /run/hutch/settings, readOnly: true}
            {{- if .Values.tlsSecret }}
            - {name: tls, mountPath: /run/hutch/tls, readOnly: true}
            {{- end }}
            {{- range .Values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        # It holds only a copy of the keys.
        - name: state
          emptyDir: {medium: Memory}
        - name: settings
          configMap: {name: {{ .Release.Name }}}
        {{- with .Values.tlsSecret }}
        - name: tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- range .Values.volumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "hutch.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "hutch.selector" . | nindent 4 }}
  ports:
    - {name: api, port: {{ .Values.service.port }}, targetPort: api}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "hutch.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "hutch.selector" . | nindent 6 }}
