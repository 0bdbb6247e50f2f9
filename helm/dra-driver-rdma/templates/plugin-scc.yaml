{{- if eq (include "dra-driver-rdma.platform" .) "openshift" -}}
# OpenShift admits a privileged pod only if its service account may use this SCC.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: dra-driver-rdma-plugin-scc
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "dra-driver-rdma.labels" . | nindent 4 }}
rules:
- apiGroups: [security.openshift.io]
  resources: [securitycontextconstraints]
  resourceNames: [privileged]
  verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: dra-driver-rdma-plugin-scc
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "dra-driver-rdma.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: dra-driver-rdma-plugin-scc}
subjects:
- {kind: ServiceAccount, name: dra-driver-rdma-plugin, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
