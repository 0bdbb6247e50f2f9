{{- if .Values.deviceClasses.enabled }}
{{- $single := `rdma.type == "single"` }}
{{- $classes := dict
  "dra.rdma" $single
  "isolated.dra.rdma" (printf `%s && rdma.access == "Isolated"` $single)
  "rail.dra.rdma" `rdma.type == "rail"`
  "follow.dra.rdma" `rdma.type == "follow"` }}
{{- range $name, $condition := $classes }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {{ $name }}
  labels:
    {{- include "dra-driver-rdma.labels" $ | nindent 4 }}
spec:
  selectors:
  - cel:
      expression: >-
        device.driver == "dra.rdma" &&
        {{ printf `%s && rdma.healthy && rdma.pool == ""` $condition | replace "rdma." `device.attributes["dra.rdma"].` | replace " && " " &&\n        " }}
{{- end }}
{{- end }}
