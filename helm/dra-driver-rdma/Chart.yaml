apiVersion: v2
name: dra-driver-rdma
description: A Kubernetes DRA driver for RDMA devices (InfiniBand, RoCE, iWARP and EFA)
type: application
version: 0.1.0
appVersion: dev
kubeVersion: ">=1.34.0-0"
keywords: [dra, rdma, infiniband, roce]
