apiVersion: v1
kind: ServiceAccount
metadata:
  name: dra-driver-rdma-plugin
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "dra-driver-rdma.labels" . | nindent 4 }}
