package v1alpha1

// Attributes in the driver's own domain. Every offer has all of them, so a selector never needs has().
// docs/attributes.md describes each one.
const (
	AttributeType         = "type"
	AttributeAccess       = "access"
	AttributePool         = "pool"
	AttributeSlot         = "slot"
	AttributeHealthy      = "healthy"
	AttributeDegraded     = "degraded"
	AttributePortState    = "portState"
	AttributeLinkLayer    = "linkLayer"
	AttributeRateGbps     = "rateGbps"
	AttributeFunction     = "function"
	AttributePCIAddress   = "pciAddress"
	AttributePF           = "pf"
	AttributeVFIndex      = "vfIndex"
	AttributePCIID        = "pciID"
	AttributeKernelDriver = "kernelDriver"
	AttributeGID          = "gid"
	AttributeRoCEVersion  = "roceVersion"
	AttributeFabric       = "fabric"
	AttributeRDMACM       = "rdmaCM"
	AttributeDEVX         = "devx"
	AttributeNICCount     = "nicCount"
	AttributeRail         = "rail"
	AttributeRailCount    = "railCount"
	AttributeGPU          = "gpu"
	AttributeDistance     = "distance"
)

// CapacityShares is the consumable capacity of a shared offer.
const CapacityShares = "shares"

// Values of AttributeType.
const (
	// TypeSingle is an offer of one device.
	TypeSingle = "single"
	// TypeRail is an offer of the NICs paired with one GPU.
	TypeRail = "rail"
	// TypeBundle is an offer of every device that a policy rule matches.
	TypeBundle = "bundle"
	// TypeFollow is an offer that becomes the rails of a pod's GPUs when its claim is prepared.
	TypeFollow = "follow"
)

// Isolated is the value of AttributeAccess on a dedicated offer whose devices move into the pod's network
// namespace. The attribute's other values are AccessShared and AccessDedicated.
const Isolated = "Isolated"
