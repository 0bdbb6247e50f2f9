# A template for two RoCE rails, and a Job that runs UCX over each.
# Apply policy-roce-rails.yaml first, and wait until "kubectl rdma status" shows it on the nodes.
# To see the result: kubectl logs -l job-name=roce-rails --tail 30

# Both NICs of a node, which are shared. For VFs or dedicated NICs, and to give each
# GPU its nearest, use an AffinityClaimTemplate in its place: see docs/addresses.md.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: roce-rails
spec:
  spec:
    devices:
      requests:
      - {name: rails, exactly: {deviceClassName: dra.rdma, count: 2}}
      # A NIC has each slot only once, so this keeps the two on different NICs.
      constraints: [{matchAttribute: dra.rdma/slot}]
---
# Gives the pods the names roce-rails-0.roce-rails and roce-rails-1.roce-rails.
apiVersion: v1
kind: Service
metadata:
  name: roce-rails
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {job-name: roce-rails}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: roce-rails
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      subdomain: roce-rails
      restartPolicy: Never
      resourceClaims:
      - {name: rails, resourceClaimTemplateName: roce-rails}
      containers:
      - name: main
        # Any image with UCX and iproute2. This one is the lab's.
        image: localhost/rdma-workload:lab
        command:
        - sh
        - -ec
        - |
          ip -brief address
          port=13337
          for device in $(echo "$RDMA_DEVICES" | tr , " "); do
            port=$((port + 1))
            run="env UCX_NET_DEVICES=$device:1 ucx_perftest -p $port -t tag_bw -s 65536 -n 100 -w 10"
            if [ "$JOB_COMPLETION_INDEX" = 0 ]; then $run; continue; fi
            # The two meet over the pod network, once the first one listens.
            for attempt in $(seq 100); do $run roce-rails-0.roce-rails && continue 2; sleep 2; done
            exit 1
          done
        resources:
          claims: [{name: rails}]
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
            labelSelector: {matchLabels: {job-name: roce-rails}}
