# A test for "promtool test rules". Each alert has a series that must raise it, and one that must not.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
- interval: 1m
  input_series:
  - {series: 'dra_rdma_device_healthy{node="a",instance="a",device="mlx5_0",device_id="0",pod="p"}', values: 0x40}
  - {series: 'dra_rdma_device_offered{node="a",instance="a",device="mlx5_0",device_id="0"}', values: 1x40}
  - {series: 'dra_rdma_device_healthy{node="b",instance="b",device="mlx5_0",device_id="0"}', values: 0x40}
  - {series: 'dra_rdma_device_offered{node="b",instance="b",device="mlx5_0",device_id="0"}', values: 0x40}
  - {series: 'dra_rdma_port_link_errors_total{node="a",instance="a",device="mlx5_0",port="1",counter="symbol_error"}', values: 0+5x40}
  - {series: 'dra_rdma_port_link_errors_total{node="b",instance="b",device="mlx5_0",port="1",counter="symbol_error"}', values: 900x40}
  - {series: 'dra_rdma_port_link_errors_total{node="b",instance="b",device="mlx5_0",port="1",counter="port_xmit_discards"}', values: 0+99x40}
  - {series: 'dra_rdma_port_state{node="a",instance="a",device="mlx5_0",port="1",state="Active"}', values: 1x10 0 1 0 1 0 1x25}
  - {series: 'dra_rdma_port_state{node="b",instance="b",device="mlx5_0",port="1",state="Active"}', values: 1x10 0 1x29}
  - {series: 'dra_rdma_device_degraded{node="a",instance="a",device="mlx5_0",device_id="0",reason="pcie"}', values: 1x40}
  - {series: 'dra_rdma_device_degraded{node="b",instance="b",device="mlx5_0",device_id="0",reason="pcie"}', values: 1x40}
  - {series: 'dra_rdma_port_gid_slots{node="a",device="mlx5_0"}', values: 255x40}
  - {series: 'dra_rdma_port_gid_slots_used{node="a",device="mlx5_0"}', values: 250x40}
  - {series: 'dra_rdma_port_gid_slots{node="b",device="efa_0"}', values: 1x40}
  - {series: 'dra_rdma_port_gid_slots_used{node="b",device="efa_0"}', values: 1x40}
  - {series: 'dra_rdma_operation_errors_total{node="a",operation="attach"}', values: 0+1x40}
  - {series: 'dra_rdma_operation_errors_total{node="b",operation="attach"}', values: 0x27 1x12}
  - {series: 'dra_rdma_nri_connected{node="a",instance="a"}', values: 0x40}
  - {series: 'dra_rdma_nri_connected{node="b",instance="b"}', values: 0x40}
  - {series: 'dra_rdma_policy_valid{node="a"}', values: 0x40}
  - {series: 'dra_rdma_policy_valid{node="b"}', values: 1x40}
  - {series: 'up{node="a",job="dra-driver-rdma-plugin"}', values: 0x40}
  - {series: 'up{node="b",job="dra-driver-rdma-plugin"}', values: 1x25 0 1x13}
  promql_expr_test:
  - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
    eval_time: 30m
    exp_samples:
    - {labels: '{alertname="RDMADeviceUnhealthy",node="a"}', value: 1}
    - {labels: '{alertname="RDMADeviceDegraded",node="a"}', value: 1}
    - {labels: '{alertname="RDMALinkErrors",node="a"}', value: 1}
    - {labels: '{alertname="RDMALinkFlapping",node="a"}', value: 1}
    - {labels: '{alertname="RDMAGIDTableNearlyFull",node="a"}', value: 1}
    - {labels: '{alertname="RDMAClaimsFailing",node="a"}', value: 1}
    - {labels: '{alertname="RDMANRIDisconnected",node="a"}', value: 1}
    - {labels: '{alertname="RDMAPolicyInvalid",node="a"}', value: 1}
    - {labels: '{alertname="RDMAPluginDown",node="a"}', value: 1}
  alert_rule_test:
  - {alertname: RDMADeviceUnhealthy, eval_time: 4m}
  - alertname: RDMADeviceUnhealthy
    eval_time: 6m
    exp_alerts:
    - exp_labels: {severity: warning, node: a, instance: a, device: mlx5_0, device_id: "0", pod: p}
      exp_annotations: {summary: mlx5_0 on a is unhealthy., description: Run kubectl rdma doctor node a.}
