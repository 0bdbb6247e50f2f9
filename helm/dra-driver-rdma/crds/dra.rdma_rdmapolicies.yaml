---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: rdmapolicies.dra.rdma
spec:
  group: dra.rdma
  names:
    categories:
    - rdma
    kind: RDMAPolicy
    listKind: RDMAPolicyList
    plural: rdmapolicies
    singular: rdmapolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.priority
      name: Priority
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Valid")].status
      name: Valid
      type: string
    - jsonPath: .status.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Addresses")].reason
      name: Addresses
      type: string
    - jsonPath: .status.problems
      name: Problems
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          RDMAPolicy says how nodes offer their RDMA devices. It holds every setting that grants access, so only
          administrators should be able to write it.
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
            description: RDMAPolicySpec is the content of a policy.
            properties:
              health:
                description: Health says what becomes of a degraded NIC.
                properties:
                  degraded:
                    description: Degraded is Report (the default), or Unhealthy to
                      also keep new claims off a degraded NIC.
                    enum:
                    - Report
                    - Unhealthy
                    type: string
                  windowSeconds:
                    description: |-
                      WindowSeconds is how far back a link's flaps count, and how long it must be free of flaps and errors to be sound
                      again. The default is 1800.
                    format: int32
                    maximum: 86400
                    minimum: 30
                    type: integer
                type: object
              nodeSelector:
                description: NodeSelector limits the policy to some nodes. Without
                  it, the policy selects all.
                nullable: true
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: |-
                        A label selector requirement is a selector that contains values, a key, and an operator that
                        relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
                          type: string
                        operator:
                          description: |-
                            operator represents a key's relationship to a set of values.
                            Valid operators are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: |-
                            values is an array of string values. If the operator is In or NotIn,
                            the values array must be non-empty. If the operator is Exists or DoesNotExist,
                            the values array must be empty. This array is replaced during a strategic
                            merge patch.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: |-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                      map is equivalent to an element of matchExpressions, whose key field is "key", the
                      operator is "In", and the values array contains only "value". The requirements are ANDed.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              priority:
                description: |-
                  Priority decides between policies that select the same node: the highest wins, then the first by name.
                  Policies are never merged.
                format: int32
                type: integer
              rails:
                description: Rails controls the pairing of GPUs with NICs.
                properties:
                  accelerators:
                    description: Accelerators names PCI functions that count as GPUs,
                      besides NVIDIA's and AMD's.
                    items:
                      description: Accelerator matches the PCI functions that have
                        all of the given IDs.
                      minProperties: 1
                      properties:
                        class:
                          description: 'Class is the PCI class code or its start:
                            2, 4 or 6 hexadecimal digits.'
                          pattern: ^(0[xX])?([0-9a-fA-F]{2}){1,3}$
                          type: string
                        deviceID:
                          description: DeviceID is the PCI device ID.
                          pattern: ^(0[xX])?[0-9a-fA-F]{1,4}$
                          type: string
                        vendor:
                          description: Vendor is the PCI vendor ID.
                          pattern: ^(0[xX])?[0-9a-fA-F]{1,4}$
                          type: string
                      type: object
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: atomic
                  mode:
                    description: |-
                      Mode is Auto (the default) to publish a rail for each GPU, FollowGPUs to give a pod the rails of the GPUs that a
                      device plugin has given it, or None.
                    enum:
                    - Auto
                    - FollowGPUs
                    - None
                    type: string
                  podsPerGPU:
                    description: PodsPerGPU is how many pods may follow one GPU. The
                      default is 1. Above that, all rails must be shared.
                    format: int32
                    maximum: 16
                    minimum: 1
                    type: integer
                  topology:
                    description: Topology is the text of an NCCL topology file. It
                      overrides the PCI tree, which a VM may hide.
                    maxLength: 262144
                    type: string
                type: object
                x-kubernetes-validations:
                - message: 'podsPerGPU needs mode: FollowGPUs'
                  rule: '!has(self.podsPerGPU) || (has(self.mode) && self.mode ==
                    ''FollowGPUs'')'
              rules:
                description: Rules are tried in order, and the first that matches
                  a device applies. Other devices get the defaults.
                items:
                  description: Rule says how the devices that it matches are offered.
                  properties:
                    access:
                      description: |-
                        Access is Shared, Dedicated or None. Without it, each device keeps its default. Only an explicit Shared
                        offers a device that the host itself uses, or a PF that has VFs.
                      enum:
                      - Shared
                      - Dedicated
                      - None
                      type: string
                    allowRawPackets:
                      description: |-
                        AllowRawPackets lets containers with the capability NET_RAW use an Ethernet device whose interface stays on the
                        host. They can then send any frame, and read the traffic of the host and of other pods. By default such a
                        container does not start.
                      type: boolean
                    bundle:
                      description: |-
                        Bundle offers all matching devices together, so that one share grants them all. A device whose first
                        matching rule is a bundle also joins every later bundle that matches it.
                      type: boolean
                    devicePlugin:
                      description: DevicePlugin keeps up what workloads and CNI plugins
                        expect from the device plugin that served these devices.
                      properties:
                        additionalInfo:
                          additionalProperties:
                            additionalProperties:
                              type: string
                            type: object
                          description: AdditionalInfo maps a device ID, or "*" for
                            all, to the "extra" section of the _INFO variable.
                          maxProperties: 256
                          type: object
                        resourceName:
                          description: ResourceName is the old resource's full name.
                            Multus finds the device through it.
                          maxLength: 64
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?/[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                          type: string
                        sriov:
                          description: SRIOV sets the SR-IOV device plugin's PCIDEVICE_
                            variables and writes its device-info file.
                          type: boolean
                      required:
                      - resourceName
                      type: object
                    expectedRateGbps:
                      description: |-
                        ExpectedRateGbps is the rate below which an active port is degraded, and the NIC's rate in pairing. The default
                        is the best that the node has seen on the port.
                      format: int32
                      maximum: 100000
                      minimum: 1
                      type: integer
                    interface:
                      description: Interface is the network interface that a pod gets
                        with the device.
                      properties:
                        addresses:
                          description: |-
                            Addresses has an entry for each IP family in which the interface gets an address. With neither this nor IPAM, a
                            moved interface keeps its addresses and routes, and a child has only its link-local address.
                          items:
                            description: |-
                              Addresses says where the addresses of one IP family come from. Each node gets a block of each subnet that its NICs
                              are in.
                            properties:
                              cidrs:
                                description: |-
                                  CIDRs is one subnet for all NICs, or one for each rail. Of several, a NIC takes the one that holds its host
                                  address or, failing that, the one at its position among the rule's NICs.
                                items:
                                  maxLength: 49
                                  type: string
                                maxItems: 64
                                minItems: 1
                                type: array
                                x-kubernetes-list-type: atomic
                              family:
                                description: Family is IPv4 or IPv6. The default is
                                  that of CIDRs, and IPv4 for FromHost.
                                enum:
                                - IPv4
                                - IPv6
                                type: string
                              fromHost:
                                description: FromHost takes the subnet of the host's
                                  own address on the NIC, in place of CIDRs.
                                type: boolean
                              gatewayOffset:
                                description: |-
                                  GatewayOffset is the router's place in the subnet: 1 is the first address after the subnet's own, and -2 the last
                                  but one. With FromHost, the default is the next hop of the host's routes through the NIC.
                                format: int64
                                type: integer
                              perNode:
                                description: PerNode is the number of addresses that
                                  a node gets of each subnet. The default is 16.
                                format: int32
                                maximum: 65536
                                minimum: 1
                                type: integer
                              routes:
                                description: Routes are the prefixes that a pod reaches
                                  through the gateway.
                                items:
                                  maxLength: 49
                                  type: string
                                maxItems: 64
                                minItems: 1
                                type: array
                                x-kubernetes-list-type: atomic
                              startOffset:
                                description: StartOffset is the place in the subnet
                                  at which blocks begin. Keep hosts and routers below
                                  it. The default is 1.
                                format: int64
                                minimum: 1
                                type: integer
                            type: object
                            x-kubernetes-validations:
                            - message: 'give either cidrs or fromHost: true'
                              rule: has(self.cidrs) != (has(self.fromHost) && self.fromHost)
                            - message: 'routes need a gateway: set gatewayOffset'
                              rule: '!has(self.routes) || !has(self.cidrs) || has(self.gatewayOffset)'
                          maxItems: 2
                          minItems: 1
                          type: array
                          x-kubernetes-list-type: atomic
                        ipam:
                          description: IPAM is the "ipam" section of a CNI configuration,
                            in place of Addresses.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        mode:
                          description: |-
                            Mode is Move, Macvlan, IPvlan, VLAN, IPoIB, None or External. A rule without an interface means Move for a
                            dedicated device and None for a shared one.
                          enum:
                          - Move
                          - Macvlan
                          - IPvlan
                          - VLAN
                          - IPoIB
                          - None
                          - External
                          type: string
                        mtu:
                          description: MTU of the pod's interface. The default is
                            that of the host's.
                          format: int32
                          maximum: 65520
                          minimum: 68
                          type: integer
                        pkey:
                          description: PKey is the partition of an IPoIB child. The
                            default is that of its parent.
                          pattern: ^(0[xX])?[0-9a-fA-F]{1,4}$
                          type: string
                        vlans:
                          description: VLANs are the IDs for mode VLAN. An interface
                            has one child per ID, so each claim takes the first free
                            one.
                          items:
                            format: int32
                            maximum: 4094
                            minimum: 1
                            type: integer
                          maxItems: 256
                          minItems: 1
                          type: array
                          x-kubernetes-list-type: set
                      required:
                      - mode
                      type: object
                      x-kubernetes-validations:
                      - message: mode VLAN needs vlans, and no other mode takes them
                        rule: has(self.vlans) == (self.mode == 'VLAN')
                      - message: pkey needs mode IPoIB
                        rule: '!has(self.pkey) || self.mode == ''IPoIB'''
                      - message: modes None and External take no mtu
                        rule: '!has(self.mtu) || !(self.mode in [''None'', ''External''])'
                      - message: modes None and External take no addresses
                        rule: '!has(self.addresses) || !(self.mode in [''None'', ''External''])'
                      - message: 'addresses cannot be used with ipam: remove one of
                          the two'
                        rule: '!has(self.addresses) || !has(self.ipam)'
                    issm:
                      description: ISSM puts the device's issm nodes in the container.
                        Opening one announces a subnet manager to the fabric.
                      type: boolean
                    limits:
                      description: Limits sets the container's rdma.max for the device.
                      minProperties: 1
                      properties:
                        hcaHandles:
                          description: HCAHandles limits how often the device can
                            be open at once.
                          format: int32
                          minimum: 0
                          type: integer
                        hcaObjects:
                          description: HCAObjects limits queue pairs, memory regions
                            and other verbs objects together.
                          format: int32
                          minimum: 0
                          type: integer
                      type: object
                    match:
                      description: Match chooses the devices. Without it, the rule
                        matches all.
                      nullable: true
                      properties:
                        acpiIndexes:
                          description: ACPIIndexes match the function's acpi_index,
                            by which some clouds number their NICs.
                          items:
                            pattern: ^[0-9]{1,10}$
                            type: string
                          maxItems: 256
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        deviceIDs:
                          description: DeviceIDs are PCI device IDs. A VF has its
                            own, which is not its PF's.
                          items:
                            description: HexID is a 16-bit number in hexadecimal.
                              Letter case and a 0x prefix make no difference.
                            pattern: ^(0[xX])?[0-9a-fA-F]{1,4}$
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        drivers:
                          description: Drivers are PCI drivers, such as mlx5_core,
                            or the soft drivers rxe and siw.
                          items:
                            maxLength: 64
                            minLength: 1
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        functions:
                          description: Functions are PF, VF, SF, or Virtual for a
                            soft device with no PCI function.
                          items:
                            pattern: ^(?i)(PF|VF|SF|Virtual)$
                            type: string
                          maxItems: 4
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        linkLayers:
                          description: LinkLayers are InfiniBand, Ethernet or Unspecified.
                          items:
                            pattern: ^(?i)(InfiniBand|Ethernet|Unspecified)$
                            type: string
                          maxItems: 3
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        netdevs:
                          description: |-
                            Netdevs are names of the device's own interfaces, or of the bond that they are in. The wildcards * and ?
                            are allowed.
                          items:
                            maxLength: 64
                            minLength: 1
                            type: string
                          maxItems: 256
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        pciAddresses:
                          description: PCIAddresses are the addresses of the functions
                            themselves. An SF has that of its PF.
                          items:
                            description: PCIAddress is a PCI function's address, such
                              as 0000:3b:00.0. Domain 0000 may be left out.
                            pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-7]$
                            type: string
                          maxItems: 1024
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        pfAddresses:
                          description: PFAddresses match VFs and SFs by the PCI address
                            of their PF.
                          items:
                            description: PCIAddress is a PCI function's address, such
                              as 0000:3b:00.0. Domain 0000 may be left out.
                            pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-7]$
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        pfNames:
                          description: PFNames match VFs and SFs by an interface name
                            of their PF. The wildcards * and ? are allowed.
                          items:
                            maxLength: 64
                            minLength: 1
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        pkeys:
                          description: |-
                            PKeys match InfiniBand devices by any entry of their partition table, without the membership bit. 0x7fff counts
                            only as the first.
                          items:
                            description: HexID is a 16-bit number in hexadecimal.
                              Letter case and a 0x prefix make no difference.
                            pattern: ^(0[xX])?[0-9a-fA-F]{1,4}$
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        vendors:
                          description: Vendors are PCI vendor IDs.
                          items:
                            description: HexID is a 16-bit number in hexadecimal.
                              Letter case and a 0x prefix make no difference.
                            pattern: ^(0[xX])?[0-9a-fA-F]{1,4}$
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        vfRange:
                          description: VFRange matches VFs by index and SFs by number,
                            as in "0,2-5". Both ends of a range count.
                          maxLength: 1024
                          nullable: true
                          pattern: ^[0-9]{1,9}(-[0-9]{1,9})?(, ?[0-9]{1,9}(-[0-9]{1,9})?)*$
                          type: string
                      type: object
                    memlock:
                      allOf:
                      - pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      - pattern: ^[-+]?([0-9]{1,20}(\.[0-9]{0,20})?|\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                      anyOf:
                      - type: integer
                      - type: string
                      description: Memlock is the container's limit on locked memory.
                        Without it, there is none.
                      x-kubernetes-int-or-string: true
                    name:
                      description: Name identifies the rule in messages.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    namespaces:
                      description: Namespaces lists the namespaces whose claims are
                        served. Without it, all are. It must not be empty.
                      items:
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                        type: string
                      maxItems: 256
                      minItems: 1
                      nullable: true
                      type: array
                      x-kubernetes-list-type: set
                    pool:
                      description: |-
                        Pool takes the devices out of the general DeviceClasses and out of rails, and is published as an attribute
                        for a class of your own to select.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                    shares:
                      description: |-
                        Shares is how many claims may hold a shared device or bundle at once. The default is 128 on clusters with
                        consumable capacity, and 8 on others, where at most 128 are published.
                      format: int32
                      maximum: 65536
                      minimum: 1
                      type: integer
                    trafficClass:
                      description: 'TrafficClass is the default ToS byte of RoCE traffic:
                        four times the DSCP, plus 2 for ECN. 106 is DSCP 26.'
                      format: int32
                      maximum: 255
                      minimum: 0
                      type: integer
                    umad:
                      description: |-
                        UMAD puts the device's umad nodes in the container, where only root can open them. By default only a
                        dedicated device has them, unless it is an InfiniBand PF, through which root could reconfigure the fabric.
                      type: boolean
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: 'shares needs access: Shared'
                    rule: '!has(self.shares) || !has(self.access) || self.access ==
                      ''Shared'''
                  - message: 'bundle needs access: Shared'
                    rule: '!has(self.bundle) || !self.bundle || (has(self.access)
                      && self.access == ''Shared'')'
                  - message: 'interface mode Move needs access: Dedicated'
                    rule: '!has(self.interface) || !has(self.interface.mode) || self.interface.mode
                      != ''Move'' || !has(self.access) || self.access == ''Dedicated'''
                maxItems: 128
                nullable: true
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              softRoCE:
                description: SoftRoCE has the plugin create rxe devices, for clusters
                  without RDMA NICs.
                properties:
                  match:
                    description: |-
                      Match lists alternatives: an Ethernet interface that any of them matches gets an rxe device, unless it has
                      an RDMA device already. Only an entry with netdevs matches an interface that has no PCI function.
                    items:
                      description: |-
                        Match chooses devices. A device must satisfy every field that is set, and one entry of each list. A list must not
                        be empty. Letter case makes no difference. A soft device is matched by the PCI function of its interface.
                      properties:
                        acpiIndexes:
                          description: ACPIIndexes match the function's acpi_index,
                            by which some clouds number their NICs.
                          items:
                            pattern: ^[0-9]{1,10}$
                            type: string
                          maxItems: 256
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        deviceIDs:
                          description: DeviceIDs are PCI device IDs. A VF has its
                            own, which is not its PF's.
                          items:
                            description: HexID is a 16-bit number in hexadecimal.
                              Letter case and a 0x prefix make no difference.
                            pattern: ^(0[xX])?[0-9a-fA-F]{1,4}$
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        drivers:
                          description: Drivers are PCI drivers, such as mlx5_core,
                            or the soft drivers rxe and siw.
                          items:
                            maxLength: 64
                            minLength: 1
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        functions:
                          description: Functions are PF, VF, SF, or Virtual for a
                            soft device with no PCI function.
                          items:
                            pattern: ^(?i)(PF|VF|SF|Virtual)$
                            type: string
                          maxItems: 4
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        linkLayers:
                          description: LinkLayers are InfiniBand, Ethernet or Unspecified.
                          items:
                            pattern: ^(?i)(InfiniBand|Ethernet|Unspecified)$
                            type: string
                          maxItems: 3
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        netdevs:
                          description: |-
                            Netdevs are names of the device's own interfaces, or of the bond that they are in. The wildcards * and ?
                            are allowed.
                          items:
                            maxLength: 64
                            minLength: 1
                            type: string
                          maxItems: 256
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        pciAddresses:
                          description: PCIAddresses are the addresses of the functions
                            themselves. An SF has that of its PF.
                          items:
                            description: PCIAddress is a PCI function's address, such
                              as 0000:3b:00.0. Domain 0000 may be left out.
                            pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-7]$
                            type: string
                          maxItems: 1024
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        pfAddresses:
                          description: PFAddresses match VFs and SFs by the PCI address
                            of their PF.
                          items:
                            description: PCIAddress is a PCI function's address, such
                              as 0000:3b:00.0. Domain 0000 may be left out.
                            pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-7]$
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        pfNames:
                          description: PFNames match VFs and SFs by an interface name
                            of their PF. The wildcards * and ? are allowed.
                          items:
                            maxLength: 64
                            minLength: 1
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        pkeys:
                          description: |-
                            PKeys match InfiniBand devices by any entry of their partition table, without the membership bit. 0x7fff counts
                            only as the first.
                          items:
                            description: HexID is a 16-bit number in hexadecimal.
                              Letter case and a 0x prefix make no difference.
                            pattern: ^(0[xX])?[0-9a-fA-F]{1,4}$
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        vendors:
                          description: Vendors are PCI vendor IDs.
                          items:
                            description: HexID is a 16-bit number in hexadecimal.
                              Letter case and a 0x prefix make no difference.
                            pattern: ^(0[xX])?[0-9a-fA-F]{1,4}$
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        vfRange:
                          description: VFRange matches VFs by index and SFs by number,
                            as in "0,2-5". Both ends of a range count.
                          maxLength: 1024
                          nullable: true
                          pattern: ^[0-9]{1,9}(-[0-9]{1,9})?(, ?[0-9]{1,9}(-[0-9]{1,9})?)*$
                          type: string
                      type: object
                    maxItems: 32
                    minItems: 1
                    type: array
                    x-kubernetes-list-type: atomic
                required:
                - match
                type: object
              virtualFunctions:
                description: VirtualFunctions has the plugin create VFs. The first
                  entry that matches a PF applies.
                items:
                  description: VirtualFunctions gives some PFs a number of VFs.
                  properties:
                    count:
                      description: Count is the number of VFs on each PF.
                      format: int32
                      maximum: 256
                      minimum: 1
                      type: integer
                    match:
                      description: Match chooses PFs, with or without an RDMA device.
                        It cannot be empty, or have pfNames, pfAddresses or vfRange.
                      properties:
                        acpiIndexes:
                          description: ACPIIndexes match the function's acpi_index,
                            by which some clouds number their NICs.
                          items:
                            pattern: ^[0-9]{1,10}$
                            type: string
                          maxItems: 256
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        deviceIDs:
                          description: DeviceIDs are PCI device IDs. A VF has its
                            own, which is not its PF's.
                          items:
                            description: HexID is a 16-bit number in hexadecimal.
                              Letter case and a 0x prefix make no difference.
                            pattern: ^(0[xX])?[0-9a-fA-F]{1,4}$
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        drivers:
                          description: Drivers are PCI drivers, such as mlx5_core,
                            or the soft drivers rxe and siw.
                          items:
                            maxLength: 64
                            minLength: 1
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        functions:
                          description: Functions are PF, VF, SF, or Virtual for a
                            soft device with no PCI function.
                          items:
                            pattern: ^(?i)(PF|VF|SF|Virtual)$
                            type: string
                          maxItems: 4
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        linkLayers:
                          description: LinkLayers are InfiniBand, Ethernet or Unspecified.
                          items:
                            pattern: ^(?i)(InfiniBand|Ethernet|Unspecified)$
                            type: string
                          maxItems: 3
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        netdevs:
                          description: |-
                            Netdevs are names of the device's own interfaces, or of the bond that they are in. The wildcards * and ?
                            are allowed.
                          items:
                            maxLength: 64
                            minLength: 1
                            type: string
                          maxItems: 256
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        pciAddresses:
                          description: PCIAddresses are the addresses of the functions
                            themselves. An SF has that of its PF.
                          items:
                            description: PCIAddress is a PCI function's address, such
                              as 0000:3b:00.0. Domain 0000 may be left out.
                            pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-7]$
                            type: string
                          maxItems: 1024
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        pfAddresses:
                          description: PFAddresses match VFs and SFs by the PCI address
                            of their PF.
                          items:
                            description: PCIAddress is a PCI function's address, such
                              as 0000:3b:00.0. Domain 0000 may be left out.
                            pattern: ^([0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-7]$
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        pfNames:
                          description: PFNames match VFs and SFs by an interface name
                            of their PF. The wildcards * and ? are allowed.
                          items:
                            maxLength: 64
                            minLength: 1
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        pkeys:
                          description: |-
                            PKeys match InfiniBand devices by any entry of their partition table, without the membership bit. 0x7fff counts
                            only as the first.
                          items:
                            description: HexID is a 16-bit number in hexadecimal.
                              Letter case and a 0x prefix make no difference.
                            pattern: ^(0[xX])?[0-9a-fA-F]{1,4}$
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        vendors:
                          description: Vendors are PCI vendor IDs.
                          items:
                            description: HexID is a 16-bit number in hexadecimal.
                              Letter case and a 0x prefix make no difference.
                            pattern: ^(0[xX])?[0-9a-fA-F]{1,4}$
                            type: string
                          maxItems: 64
                          minItems: 1
                          nullable: true
                          type: array
                          x-kubernetes-list-type: atomic
                        vfRange:
                          description: VFRange matches VFs by index and SFs by number,
                            as in "0,2-5". Both ends of a range count.
                          maxLength: 1024
                          nullable: true
                          pattern: ^[0-9]{1,9}(-[0-9]{1,9})?(, ?[0-9]{1,9}(-[0-9]{1,9})?)*$
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: 'pfNames, pfAddresses and vfRange match VFs: choose
                          PFs with netdevs or pciAddresses'
                        rule: '!has(self.pfNames) && !has(self.pfAddresses) && !has(self.vfRange)'
                  required:
                  - count
                  - match
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-type: atomic
            type: object
          status:
            description: RDMAPolicyStatus is written by the controller.
            properties:
              conditions:
                description: Conditions has the types Valid, Applied and Addresses,
                  and warnings, which are there only while they are true.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      default: ""
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              nodes:
                description: Nodes is the number of nodes on which this policy wins.
                format: int32
                type: integer
              observedGeneration:
                description: ObservedGeneration is the generation that this status
                  describes.
                format: int64
                type: integer
              problems:
                description: Problems sums up the conditions for kubectl get, such
                  as "NoNodes,AddressConflict".
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
