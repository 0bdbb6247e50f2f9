# A Job of two workers. Each gets two GPUs with their own NICs, and the same rails
# as the other, so that its traffic stays on one leaf switch of a rail-optimised fabric.
apiVersion: dra.rdma/v1alpha1
kind: AffinityClaimTemplate
metadata:
  name: training
spec:
  count: 2
  gpu:
    deviceClassName: gpu.nvidia.com
  rdma:
    rails: [0, 1]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: training
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    metadata:
      labels: {app: training}
    spec:
      restartPolicy: Never
      resourceClaims:
      - name: gpus
        resourceClaimTemplateName: training
      containers:
      - name: worker
        # Put your training image and its launcher here. NCCL finds the NICs by itself.
        image: localhost/rdma-workload:lab
        command: [sh, -c, "env | grep -E '^(RDMA|NCCL)_' && ibv_devices"]
        resources:
          claims:
          - name: gpus
        securityContext:
          runAsUser: 1000
          runAsNonRoot: true
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
