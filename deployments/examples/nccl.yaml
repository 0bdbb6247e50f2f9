# NEVER RUN: the lab has no GPU. It runs NCCL's verbs transport, but no collective, and has
# only checked that the API server accepts this file.
#
# An all-reduce between two nodes, with two GPUs and their rails on each. The driver sets
# NCCL_IB_HCA, the GID and the topology file, so the pods set none of those. With RDMA the
# log says "NET/IB : Using", and with TCP "NET/Socket : Using".
apiVersion: dra.rdma/v1alpha1
kind: AffinityClaimTemplate
metadata:
  name: nccl
spec:
  count: 2
  gpu: {deviceClassName: gpu.nvidia.com}
  rdma: {rails: [0, 1]}
---
# Gives the pods the names nccl-0.nccl and nccl-1.nccl.
apiVersion: v1
kind: Service
metadata:
  name: nccl
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {job-name: nccl}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: nccl
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      subdomain: nccl
      restartPolicy: Never
      resourceClaims:
      - {name: rdma, resourceClaimTemplateName: nccl}
      containers:
      - name: main
        # Put an image with PyTorch and rdma-core here.
        image: registry.example.com/pytorch:latest
        command:
        - sh
        - -ec
        - |
          cat >/tmp/reduce.py <<END
          import os, torch, torch.distributed as dist
          torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
          dist.init_process_group("nccl")
          ones = torch.ones(1 << 28, device="cuda")
          dist.all_reduce(ones)
          print("ranks:", ones[0].item())
          dist.destroy_process_group()
          END
          # NCCL_NET makes the job fail where it would fall back to TCP.
          NCCL_DEBUG=INFO NCCL_NET=IB torchrun --nnodes 2 --nproc-per-node 2 \
            --node-rank "$JOB_COMPLETION_INDEX" --master-addr nccl-0.nccl /tmp/reduce.py
        resources:
          claims: [{name: rdma}]
        securityContext:
          runAsUser: 1000
          runAsNonRoot: true
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
        volumeMounts:
        - {name: shm, mountPath: /dev/shm}
      volumes:
      - {name: shm, emptyDir: {medium: Memory}}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - topologyKey: kubernetes.io/hostname
            labelSelector: {matchLabels: {job-name: nccl}}
