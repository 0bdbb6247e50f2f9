{{- $critical := list -}}
{{- range list .Values.plugin.priorityClassName .Values.controller.priorityClassName | uniq -}}
{{- if has . (list "system-node-critical" "system-cluster-critical") -}}
{{- $critical = append $critical . -}}
{{- end -}}
{{- end -}}
{{- if and $critical (dig "enabled" true (.Values.resourceQuota | default dict)) -}}
# GKE, and any API server set up like it, admits these priority classes only in a
# namespace that has a quota for them. This one limits nothing.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: dra-driver-rdma
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "dra-driver-rdma.labels" . | nindent 4 }}
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
    - {scopeName: PriorityClass, operator: In, values: {{ toJson $critical }}}
{{- end }}
