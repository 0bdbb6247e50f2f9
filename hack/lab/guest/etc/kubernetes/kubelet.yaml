apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
tlsCertFile: /etc/kubernetes/lab.crt
tlsPrivateKeyFile: /etc/kubernetes/lab.key
# Only the lab's own network can reach the kubelet.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
clusterDNS: [10.96.0.10]
clusterDomain: cluster.local
makeIPTablesUtilChains: false
# The rest spares an emulated CPU.
cpuCFSQuota: false
imageGCHighThresholdPercent: 100
nodeStatusUpdateFrequency: 20s
nodeLeaseDurationSeconds: 120
volumeStatsAggPeriod: 1h
fileCheckFrequency: 1h
