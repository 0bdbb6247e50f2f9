{{- if .Values.policies }}
{{- include "dra-driver-rdma.checkPolicies" . }}
{{- end }}
{{- range $name, $spec := .Values.policies }}
---
apiVersion: dra.rdma/v1alpha1
kind: RDMAPolicy
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "dra-driver-rdma.labels" $ | nindent 4 }}
spec:
  {{- toYaml $spec | nindent 2 }}
{{- end }}
