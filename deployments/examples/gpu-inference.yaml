# Replicas that each get one GPU, and NICs on that GPU's own PCIe switch.
# Leave out maxDistance to also use machines that have, or show, no such switch.
apiVersion: dra.rdma/v1alpha1
kind: AffinityClaimTemplate
metadata:
  name: inference
spec:
  count: 1
  gpu:
    deviceClassName: gpu.nvidia.com
  rdma:
    maxDistance: switch
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: inference
spec:
  replicas: 2
  selector:
    matchLabels: {app: inference}
  template:
    metadata:
      labels: {app: inference}
    spec:
      resourceClaims:
      - name: gpu
        resourceClaimTemplateName: inference
      containers:
      - name: server
        # Put your model server here.
        image: localhost/rdma-workload:lab
        command: [sh, -c, "trap exit TERM; sleep infinity & wait"]
        resources:
          claims:
          - name: gpu
        securityContext:
          runAsUser: 1000
          runAsNonRoot: true
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
