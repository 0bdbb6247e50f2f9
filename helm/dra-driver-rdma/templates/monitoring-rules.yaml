{{- if .Values.monitoring.rules.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: dra-driver-rdma
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- toYaml (merge (deepCopy .Values.monitoring.labels) (include "dra-driver-rdma.labels" . | fromYaml)) | nindent 4 }}
spec:
  {{- /* One raw string, so that the braces reach Prometheus. */}}
  groups:{{ `
  - name: dra-driver-rdma
    rules:
    - alert: RDMADeviceUnhealthy
      expr: dra_rdma_device_healthy == 0 and on (instance, device_id) dra_rdma_device_offered == 1
      for: 5m
      labels: {severity: warning}
      annotations:
        summary: "{{ $labels.device }} on {{ $labels.node }} is unhealthy."
        description: "Run kubectl rdma doctor node {{ $labels.node }}."
    - alert: RDMADeviceDegraded
      expr: >-
        count by (node, instance, reason) (dra_rdma_device_degraded == 1 and on (instance, device_id) dra_rdma_device_offered == 1)
      for: 5m
      labels: {severity: warning}
      annotations:
        summary: "{{ $labels.node }} offers a degraded NIC: {{ $labels.reason }}."
        description: "Run kubectl rdma doctor node {{ $labels.node }}."
    - alert: RDMALinkErrors
      expr: >-
        sum by (node, instance, device, port) (increase(dra_rdma_port_link_errors_total{counter=~"symbol_error|link_error_recovery|local_link_integrity_errors|port_rcv_errors|rx_icrc_encapsulated"}[10m])) > 10
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: "Port {{ $labels.port }} of {{ $labels.device }} on {{ $labels.node }} keeps receiving damaged packets."
        description: Check its cable and transceiver.
    - alert: RDMALinkFlapping
      expr: >-
        max by (node, instance, device, port) (changes(dra_rdma_port_state{state="Active"}[30m])) > 4
        or max by (node, instance, device, port) (increase(dra_rdma_port_link_errors_total{counter="link_downed"}[30m])) > 2.5
      labels: {severity: warning}
      annotations:
        summary: "Port {{ $labels.port }} of {{ $labels.device }} on {{ $labels.node }} has gone down three times in half an hour."
        description: Check its cable and switch port.
    - alert: RDMAGIDTableNearlyFull
      expr: dra_rdma_port_gid_slots_used / (dra_rdma_port_gid_slots > 16) > 0.9
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: "The GID table of {{ $labels.device }} on {{ $labels.node }} is over 90% full."
        description: A new address on it may get no GID. Lower shares in the RDMAPolicy, or remove addresses.
    - alert: RDMAClaimsFailing
      expr: increase(dra_rdma_operation_errors_total[5m]) > 0
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: "The plugin on {{ $labels.node }} keeps failing to {{ $labels.operation }} a claim."
        description: "Run kubectl rdma doctor node {{ $labels.node }}."
    - alert: RDMANRIDisconnected
      expr: dra_rdma_nri_connected == 0 and on (instance) dra_rdma_device_offered == 1
      for: 10m
      labels: {severity: warning}
      annotations:
        summary: "The plugin on {{ $labels.node }} has no connection to NRI."
        description: Pods that need an interface or a dedicated device cannot start. Turn NRI on in the container runtime.
    - alert: RDMAPolicyInvalid
      expr: dra_rdma_policy_valid == 0
      for: 10m
      labels: {severity: warning}
      annotations:
        summary: "The RDMAPolicy that selects {{ $labels.node }} is invalid."
        description: An earlier one is in force. See the status of the policies.
    - alert: RDMAPluginDown
      expr: max by (node) (up{job="dra-driver-rdma-plugin"}) == 0
      for: 10m
      labels: {severity: critical}
      annotations:
        summary: "The plugin on {{ $labels.node }} does not answer."
        description: No pod with an RDMA claim can start or end there.` }}
{{- end }}
