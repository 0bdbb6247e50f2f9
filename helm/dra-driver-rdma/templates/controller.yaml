{{- if .Values.controller.enabled -}}
{{- /* "helm upgrade --reuse-values" from a chart without this value leaves it unset. */ -}}
{{- $user := dict "runAsUser" 65532 "runAsGroup" 65532 -}}
{{- $security := deepCopy (ternary .Values.controller.podSecurityContext $user (hasKey .Values.controller "podSecurityContext") | default dict) -}}
{{- /* OpenShift assigns both from the namespace's range, and refuses others. */ -}}
{{- if eq (include "dra-driver-rdma.platform" .) "openshift" -}}
{{- range $key, $default := $user -}}
{{- if eq (get $security $key | int) $default -}}
{{- $_ := unset $security $key -}}
{{- end -}}
{{- end -}}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dra-driver-rdma-controller
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "dra-driver-rdma.labels" . | nindent 4 }}
    app.kubernetes.io/component: controller
spec:
  replicas: {{ .Values.controller.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: dra-driver-rdma
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        {{- include "dra-driver-rdma.labels" . | nindent 8 }}
        app.kubernetes.io/component: controller
        {{- with .Values.controller.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.controller.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: dra-driver-rdma-controller
      enableServiceLinks: false
      securityContext:
        {{- mergeOverwrite (dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault")) $security | toYaml | nindent 8 }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $key, $value := pick .Values.controller "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{- toYaml (dict $key $value) | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
      - name: controller
        image: {{ include "dra-driver-rdma.image" . }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        command: [/usr/bin/rdma-controller]
        args:
        - --health-address=:8081
        {{- with .Values.controller.metricsPort }}
        - "--metrics-address=:{{ . }}"
        {{- end }}
        {{- if ne (.Values.controller.forgetNodesAfter | default "never") "never" }}
        - "--forget-nodes-after={{ .Values.controller.forgetNodesAfter }}"
        {{- end }}
        - "-v={{ .Values.controller.logLevel }}"
        {{- range .Values.controller.extraArgs }}
        - {{ quote . }}
        {{- end }}
        {{- with .Values.controller.extraEnv }}
        env:
          {{- toYaml . | nindent 8 }}
        {{- end }}
        ports:
        - {name: health, containerPort: 8081}
        {{- with .Values.controller.metricsPort }}
        - {name: metrics, containerPort: {{ . }}}
        {{- end }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        resources:
          {{- toYaml .Values.controller.resources | nindent 10 }}
        startupProbe:
          httpGet: {path: /healthz, port: health}
          periodSeconds: 2
          timeoutSeconds: 10
          failureThreshold: 150
        readinessProbe:
          httpGet: {path: /readyz, port: health}
          periodSeconds: 20
          timeoutSeconds: 10
        livenessProbe:
          httpGet: {path: /healthz, port: health}
          periodSeconds: 30
          timeoutSeconds: 10
        terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
