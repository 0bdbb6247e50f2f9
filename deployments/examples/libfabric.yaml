# fi_pingpong between two nodes. libfabric connects through rdma_cm, so on RoCE the
# pods need an interface with an address: see docs/networking.md for the policy.
# To see the result: kubectl logs -l job-name=libfabric --tail 20
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: libfabric
spec:
  spec:
    devices:
      requests:
      - {name: rdma, exactly: {deviceClassName: dra.rdma}}
---
# Gives the pods the names libfabric-0.libfabric and libfabric-1.libfabric.
apiVersion: v1
kind: Service
metadata:
  name: libfabric
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {job-name: libfabric}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: libfabric
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      subdomain: libfabric
      restartPolicy: Never
      resourceClaims:
      - {name: rdma, resourceClaimTemplateName: libfabric}
      containers:
      - name: main
        # Any image with libfabric's verbs provider. This one is the lab's.
        image: localhost/rdma-workload:lab
        command:
        - sh
        - -ec
        - |
          run="fi_pingpong -p verbs -e msg -S 65536 -I 100"
          if [ "$JOB_COMPLETION_INDEX" = 0 ]; then exec $run; fi
          # The two meet over the pod network, and there tell each other the address of rdma0.
          for attempt in $(seq 100); do $run libfabric-0.libfabric && exit; sleep 2; done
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
            labelSelector: {matchLabels: {job-name: libfabric}}
