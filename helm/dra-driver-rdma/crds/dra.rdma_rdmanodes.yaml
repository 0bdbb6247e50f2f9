---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: rdmanodes.dra.rdma
spec:
  group: dra.rdma
  names:
    categories:
    - rdma
    kind: RDMANode
    listKind: RDMANodeList
    plural: rdmanodes
    singular: rdmanode
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.usage.blocks
      name: Blocks
      type: integer
    - jsonPath: .status.usage.waiting
      name: Waiting
      type: integer
    - jsonPath: .status.usage.addresses
      name: Addresses
      type: integer
    - jsonPath: .status.usage.used
      name: Used
      type: integer
    - jsonPath: .spec.blocks[*].conflicts[*]
      name: Conflict
      type: string
    - jsonPath: .spec.goneSince
      name: Gone
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          RDMANode holds the address blocks of the Node of its name, and what its plugin knows of its NICs. The controller
          creates it and writes its spec. The plugin writes its status. It has no owner, so that blocks outlive their Node.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: RDMANodeSpec is written by the controller.
            properties:
              blocks:
                description: Blocks are the addresses that only this node gives to
                  pods.
                items:
                  description: AddressBlock is a run of addresses in a subnet.
                  properties:
                    cidr:
                      description: CIDR is the subnet.
                      maxLength: 49
                      type: string
                    conflicts:
                      description: Conflicts are addresses in the block that a host
                        or a gateway has. No new pod gets them.
                      items:
                        maxLength: 45
                        type: string
                      maxItems: 256
                      type: array
                      x-kubernetes-list-type: atomic
                    first:
                      description: First is the lowest address.
                      maxLength: 45
                      type: string
                    last:
                      description: Last is the highest address.
                      maxLength: 45
                      type: string
                  required:
                  - cidr
                  - first
                  - last
                  type: object
                maxItems: 1024
                type: array
                x-kubernetes-list-type: atomic
              goneSince:
                description: GoneSince is when the controller found that the Node
                  had been deleted.
                format: date-time
                type: string
            type: object
          status:
            description: RDMANodeStatus is written by the node's plugin.
            properties:
              needs:
                description: Needs are the blocks that the node's policy calls for,
                  and those that its prepared claims still use.
                items:
                  description: AddressNeed asks for a block. The lowest block of its
                    subnet and size that starts at its offset or later serves it.
                  properties:
                    cidr:
                      description: CIDR is the subnet.
                      maxLength: 49
                      type: string
                    size:
                      description: Size is the number of addresses.
                      format: int32
                      maximum: 65536
                      minimum: 1
                      type: integer
                    startOffset:
                      description: StartOffset is the lowest place in the subnet at
                        which the block may begin.
                      format: int64
                      minimum: 1
                      type: integer
                  required:
                  - cidr
                  - size
                  - startOffset
                  type: object
                maxItems: 1024
                type: array
                x-kubernetes-list-type: atomic
              ports:
                description: Ports are the node's physical NICs.
                items:
                  description: NodePort is a physical NIC. It stands for its VFs too.
                  properties:
                    addresses:
                      description: |-
                        Addresses are the host's own on it, each with its prefix length. Those on VLANs and VFs have their full length,
                        and so have those of pods that lie outside the node's blocks.
                      items:
                        maxLength: 49
                        type: string
                      maxItems: 256
                      type: array
                      x-kubernetes-list-type: atomic
                    degraded:
                      description: Degraded is the value of the attribute of that
                        name.
                      maxLength: 63
                      type: string
                    gateways:
                      description: Gateways are the next hops of the host's routes
                        through it.
                      items:
                        maxLength: 45
                        type: string
                      maxItems: 256
                      type: array
                      x-kubernetes-list-type: atomic
                    id:
                      description: ID is its PCI address or, if it has none, the ID
                        of its device.
                      maxLength: 253
                      type: string
                    position:
                      description: Position is its place among the NICs of a rule
                        that has a subnet for each, from 0.
                      format: int32
                      minimum: 0
                      type: integer
                  required:
                  - id
                  type: object
                maxItems: 512
                type: array
                x-kubernetes-list-map-keys:
                - id
                x-kubernetes-list-type: map
              usage:
                description: Usage sums up the needs and their blocks.
                properties:
                  addresses:
                    description: Addresses is the number in those blocks, without
                      conflicts.
                    format: int32
                    type: integer
                  blocks:
                    description: Blocks is the number of blocks that serve a need.
                    format: int32
                    type: integer
                  used:
                    description: Used is how many of them pods have.
                    format: int32
                    type: integer
                  waiting:
                    description: Waiting is the number of needs that have no block.
                    format: int32
                    type: integer
                required:
                - addresses
                - blocks
                - used
                - waiting
                type: object
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
