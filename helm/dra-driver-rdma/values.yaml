# No image is published. Build and push one with
#   make image IMAGE=registry.example.com/dra-driver-rdma:dev PUSH=1
image:
  repository: localhost/dra-driver-rdma
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# auto, generic, gke, openshift or talos: see docs/platforms.md. Name it where Helm
# cannot ask the cluster, as with "helm template".
platform: auto

# Directories on the nodes. Those that are left as they are follow the platform.
kubeletDir: /var/lib/kubelet
cdiDir: /var/run/cdi
nriSocket: /var/run/nri/nri.sock
# Where the plugin puts the hook program that the runtime runs. Under kubeletDir
# if empty; set it where that is mounted noexec.
hookDir: ""
# The node's CNI plugins and their configuration, for IPAM plugins other than the
# image's host-local and static. An empty value leaves that directory out.
cni:
  binDir: /opt/cni/bin
  confDir: /etc/cni/net.d

# Set this on kind, k3d and Talos in Docker. It keeps an interface from falling out
# of the node when its pod ends while the plugin is down.
nodesAreContainers: false

# How long a port must stay up before its offers are healthy again.
healthHoldDown: 30s

# Write the device-info files that Multus and SR-IOV CNI plugins read.
deviceInfo:
  enabled: false

# Install the DeviceClasses dra.rdma, isolated.dra.rdma, rail.dra.rdma and follow.dra.rdma.
deviceClasses:
  enabled: true

# Hold each plugin to what belongs to its own node, refuse a null in an RDMAPolicy, and keep
# an RDMANode whose address blocks are in use.
# Without this, Nodes get no condition RDMADegraded.
admissionPolicy:
  enabled: true
  # From Kubernetes 1.36, drop NET_RAW from the containers that use the driver's classes and
  # do not add it themselves. They would not start with it: see docs/security.md#raw-packets.
  dropNetRaw: true

# Install the ResourceQuota without which GKE refuses the plugin's priority class.
resourceQuota:
  enabled: true

# RDMAPolicy objects to install: each key is a name, and its value is the spec.
policies: {}

plugin:
  logLevel: 2
  # Where to serve Prometheus metrics on the node's network, such as ":9474". Off if empty.
  metricsAddress: ""
  # Give containers with a claim an unlimited memlock through NRI. Set it to false if crun
  # reports "duplicate rlimit": see docs/platforms.md#a-runtime-that-sets-memlock.
  raiseMemlock: true
  priorityClassName: system-node-critical
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
  - operator: Exists
  affinity: {}
  podAnnotations: {}
  podLabels: {}
  resources:
    requests:
      # Far more than it uses. On a busy node this is its weight against other pods, and the runtime drops a plugin that
      # takes over 2 s to answer.
      cpu: 100m
      memory: 64Mi
  # The new pod starts before the old one stops, so a node is never without a plugin.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

# Turns AffinityClaimTemplates into ResourceClaimTemplates, gives nodes their address
# blocks, and writes status. Pods are scheduled and started without it.
controller:
  enabled: true
  # One works at a time, and the others stand by.
  replicas: 1
  # How long a deleted Node keeps its address blocks, such as 1h. Its pods may still run,
  # so the default is never. Set it where an autoscaler removes machines.
  forgetNodesAfter: never
  logLevel: 0
  # The port for Prometheus metrics. Off if 0.
  metricsPort: 0
  priorityClassName: ""
  # Set these two to null where the platform assigns them. On OpenShift the chart does.
  podSecurityContext:
    runAsUser: 65532
    runAsGroup: 65532
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  affinity: {}
  podAnnotations: {}
  podLabels: {}
  # The request covers 5,000 GPU nodes without address blocks: see docs/performance.md.
  resources:
    requests:
      cpu: 10m
      memory: 160Mi
    limits:
      memory: 512Mi
  extraArgs: []
  extraEnv: []

# Objects for the Prometheus Operator, whose CRDs must be installed. docs/metrics.md describes them.
monitoring:
  # Put on both objects, for a Prometheus that selects them by label.
  labels: {}
  # Needs plugin.metricsAddress.
  podMonitor:
    enabled: false
    # Prometheus's own if empty.
    interval: ""
  rules:
    enabled: false
