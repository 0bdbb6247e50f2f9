# Replicas that ask NVIDIA's device plugin for a GPU, and get the NICs nearest to whichever they are given.
# Their nodes need an RDMAPolicy with "rails: {mode: FollowGPUs}": see docs/gpu-affinity.md.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: follow-gpus
spec:
  spec:
    devices:
      requests:
      # One device, however many GPUs the pod has.
      - name: rdma
        exactly:
          deviceClassName: follow.dra.rdma
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: model-server
spec:
  replicas: 2
  selector:
    matchLabels: {app: model-server}
  template:
    metadata:
      labels: {app: model-server}
    spec:
      resourceClaims:
      - name: rdma
        resourceClaimTemplateName: follow-gpus
      containers:
      - name: server
        # Put your model server here.
        image: localhost/rdma-workload:lab
        command: [sh, -c, "trap exit TERM; sleep infinity & wait"]
        resources:
          limits:
            nvidia.com/gpu: 1
          claims:
          - name: rdma
        securityContext:
          runAsUser: 1000
          runAsNonRoot: true
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
