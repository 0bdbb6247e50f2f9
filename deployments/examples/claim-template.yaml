# Two pods on different nodes, each with an RDMA device. A template makes a claim
# for each pod that names it, which is also what a Deployment or a Job needs.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: rdma
spec:
  spec:
    devices:
      requests:
      - name: rdma
        exactly:
          deviceClassName: dra.rdma
---
apiVersion: v1
kind: Pod
metadata:
  name: server
  labels: {app: pingpong}
spec:
  resourceClaims:
  - name: rdma
    resourceClaimTemplateName: rdma
  containers:
  - name: main
    # Any image that has rdma-core's libraries and tools. This one is the lab's.
    image: localhost/rdma-workload:lab
    command: [sh, -c, "trap exit TERM; sleep infinity & wait"]
    resources:
      claims:
      - name: rdma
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
        labelSelector: {matchLabels: {app: pingpong}}
---
apiVersion: v1
kind: Pod
metadata:
  name: client
  labels: {app: pingpong}
spec:
  resourceClaims:
  - name: rdma
    resourceClaimTemplateName: rdma
  containers:
  - name: main
    # Any image that has rdma-core's libraries and tools. This one is the lab's.
    image: localhost/rdma-workload:lab
    command: [sh, -c, "trap exit TERM; sleep infinity & wait"]
    resources:
      claims:
      - name: rdma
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
        labelSelector: {matchLabels: {app: pingpong}}
