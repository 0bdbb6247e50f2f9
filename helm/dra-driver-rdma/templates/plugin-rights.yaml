{{- /* Helm sorts objects by kind, and creates admission policies after rights. It keeps the order within a List. */ -}}
apiVersion: v1
kind: List
metadata:
  name: dra-driver-rdma-plugin-rights
items:
{{- range list "_admission-plugin" "_admission-node-condition" "_admission-rdmanode" "_admission-policy-nulls" "_plugin-rbac" }}
{{- range include (printf "%s/%s.yaml" $.Template.BasePath .) $ | trim | splitList "\n---\n" | compact }}
- {{ indent 2 . | trim }}
{{- end }}
{{- end }}
