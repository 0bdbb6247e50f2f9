{{- with .Values.monitoring.podMonitor }}
{{- if .enabled }}
{{- $port := regexFind "[0-9]+$" $.Values.plugin.metricsAddress }}
{{- if not $port }}
{{- fail "monitoring.podMonitor needs plugin.metricsAddress, such as :9474" }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: dra-driver-rdma-plugin
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- toYaml (merge (deepCopy $.Values.monitoring.labels) (include "dra-driver-rdma.labels" $ | fromYaml)) | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: dra-driver-rdma
      app.kubernetes.io/component: plugin
  podMetricsEndpoints:
  - path: /metrics
    {{- with .interval }}
    interval: {{ quote . }}
    {{- end }}
    honorLabels: true
    relabelings:
    {{- /* The pod declares no port, so Prometheus finds it by its address alone. */}}
    - {sourceLabels: [__meta_kubernetes_pod_container_name], regex: plugin, action: keep}
    - {sourceLabels: [__meta_kubernetes_pod_ip], regex: "([^:]+)", targetLabel: __address__, replacement: "${1}:{{ $port }}"}
    - {sourceLabels: [__meta_kubernetes_pod_ip], regex: "(.*:.*)", targetLabel: __address__, replacement: "[${1}]:{{ $port }}"}
    - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
    - {targetLabel: job, replacement: dra-driver-rdma-plugin}
    {{- /* namespace and pod name a device's holder, so the plugin's own must not stand in for them. */}}
    - {regex: namespace|pod|container, action: labeldrop}
{{- end }}
{{- end }}
