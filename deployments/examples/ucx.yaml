# ucx_perftest between two nodes. It needs no policy and sets no variable.
# To see the result: kubectl logs -l job-name=ucx --tail 20
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: ucx
spec:
  spec:
    devices:
      requests:
      - {name: rdma, exactly: {deviceClassName: dra.rdma}}
---
# Gives the pods the names ucx-0.ucx and ucx-1.ucx.
apiVersion: v1
kind: Service
metadata:
  name: ucx
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {job-name: ucx}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: ucx
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      subdomain: ucx
      restartPolicy: Never
      resourceClaims:
      - {name: rdma, resourceClaimTemplateName: ucx}
      containers:
      - name: main
        # Any image with UCX. This one is the lab's.
        image: localhost/rdma-workload:lab
        command:
        - sh
        - -ec
        - |
          run="ucx_perftest -t tag_bw -s 65536 -n 100 -w 10"
          if [ "$JOB_COMPLETION_INDEX" = 0 ]; then exec $run; fi
          # The two meet over the pod network, once the first one listens.
          for attempt in $(seq 100); do $run ucx-0.ucx && exit; sleep 2; done
          exit 1
        resources:
          claims: [{name: rdma}]
        securityContext:
          runAsUser: 1000
          runAsNonRoot: true
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - topologyKey: kubernetes.io/hostname
            labelSelector: {matchLabels: {job-name: ucx}}
