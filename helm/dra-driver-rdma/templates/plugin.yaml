{{- $dirs := include "dra-driver-rdma.platformDirs" . | fromYaml -}}
{{- $hostDirs := include "dra-driver-rdma.hostDirs" (dict "Values" .Values "dirs" $dirs) | fromYamlArray -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: dra-driver-rdma-plugin
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "dra-driver-rdma.labels" . | nindent 4 }}
    app.kubernetes.io/component: plugin
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: dra-driver-rdma
      app.kubernetes.io/component: plugin
  updateStrategy:
    {{- toYaml (ternary (pick .Values.plugin.updateStrategy "type") .Values.plugin.updateStrategy (eq .Values.plugin.updateStrategy.type "OnDelete")) | nindent 4 }}
  template:
    metadata:
      labels:
        {{- include "dra-driver-rdma.labels" . | nindent 8 }}
        app.kubernetes.io/component: plugin
        {{- with .Values.plugin.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.plugin.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: dra-driver-rdma-plugin
      hostNetwork: true
      enableServiceLinks: false
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $key, $value := pick .Values.plugin "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{- toYaml (dict $key $value) | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
      - name: plugin
        image: {{ include "dra-driver-rdma.image" . }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        command: [/usr/bin/rdma-plugin]
        args:
        - {{ printf "--kubelet-dir=%s" (clean .Values.kubeletDir) | quote }}
        - {{ printf "--cdi-dir=%s" (clean .Values.cdiDir) | quote }}
        - {{ printf "--nri-socket=%s" .Values.nriSocket | quote }}
        - "--health-hold-down={{ .Values.healthHoldDown }}"
        {{- if not .Values.admissionPolicy.enabled }}
        - --node-condition=false
        {{- end }}
        {{- /* "helm upgrade --reuse-values" from a chart without this value leaves it unset. */}}
        {{- if not (dig "raiseMemlock" true .Values.plugin) }}
        - --raise-memlock=false
        {{- end }}
        {{- with $dirs.hook }}
        - {{ printf "--hook-dir=%s" (clean .) | quote }}
        {{- end }}
        {{- if .Values.deviceInfo.enabled }}
        - --device-info-dir=/var/run/k8s.cni.cncf.io/devinfo/dp
        {{- end }}
        {{- /* No containerPort: it would keep a new pod from starting beside the old one. */}}
        {{- with .Values.plugin.metricsAddress }}
        - {{ printf "--metrics-address=%s" . | quote }}
        {{- end }}
        - "-v={{ .Values.plugin.logLevel }}"
        {{- range .Values.plugin.extraArgs }}
        - {{ quote . }}
        {{- end }}
        env:
        - name: NODE_NAME
          valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
        - name: POD_UID
          valueFrom: {fieldRef: {fieldPath: metadata.uid}}
        {{- with .Values.plugin.extraEnv }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        securityContext:
          privileged: true
          readOnlyRootFilesystem: true
        resources:
          {{- toYaml .Values.plugin.resources | nindent 10 }}
        startupProbe:
          exec: {command: [/usr/bin/rdma-hook, get, /readyz]}
          initialDelaySeconds: 3
          periodSeconds: 5
          timeoutSeconds: 20
          failureThreshold: 120
        readinessProbe:
          exec: {command: [/usr/bin/rdma-hook, get, /readyz]}
          periodSeconds: 60
          timeoutSeconds: 20
        livenessProbe:
          exec: {command: [/usr/bin/rdma-hook, get, /livez]}
          periodSeconds: 60
          timeoutSeconds: 20
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - mountPath: /run/rdma-plugin
          name: status
        {{- range $hostDirs }}
        {{- list (merge (dict "name" .name) (.mount | default dict) (dict "mountPath" .path)) | toYaml | nindent 8 }}
        {{- end }}
        {{- with .Values.plugin.extraVolumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      volumes:
      - name: status
        emptyDir: {}
      {{- range $hostDirs }}
      - name: {{ .name }}
        hostPath: {path: {{ quote .path }}, type: DirectoryOrCreate}
      {{- end }}
      {{- with .Values.plugin.extraVolumes }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
