# Appended to hack/kind/cluster.yaml for the lab's node image, which has no image
# of a CNI plugin, kube-proxy or CoreDNS. The rest spares an emulated CPU.
networking:
  disableDefaultCNI: true
  kubeProxyMode: none
# For Kubernetes 1.34, kind writes kubeadm's v1beta3.
kubeadmConfigPatches:
- |
  kind: InitConfiguration
  skipPhases: [preflight, addon]
- |
  kind: ClusterConfiguration
  imageRepository: localhost
  featureGates: {PublicKeysECDSA: true}
  etcd:
    local:
      imageTag: 3.6.0 # kubeadm picks the flags by it.
      extraArgs: {unsafe-no-fsync: "true", heartbeat-interval: "1000", election-timeout: "5000", log-level: error}
  apiServer:
    timeoutForControlPlane: 15m
  scheduler:
    extraArgs: {leader-elect: "false"}
  controllerManager:
    extraArgs: {leader-elect: "false", node-monitor-grace-period: 10m, controllers: "*,bootstrapsigner,-validatingadmissionpolicy-status-controller"}
- |
  kind: KubeletConfiguration
  cgroupDriver: cgroupfs
  makeIPTablesUtilChains: false
  cpuCFSQuota: false
  runtimeRequestTimeout: 10m
  nodeStatusUpdateFrequency: 30s
  nodeLeaseDurationSeconds: 240
  volumeStatsAggPeriod: 1h
