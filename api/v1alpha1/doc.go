// Package v1alpha1 holds the objects that users write (RDMAPolicy, AffinityClaimTemplate and DeviceConfig), their
// validation, the driver's own RDMANode, and the names of the attributes that the driver publishes.
//
// +kubebuilder:object:generate=true
// +groupName=dra.rdma
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// DriverName is the name of the DRA driver, the domain of its attributes and its API group.
const DriverName = "dra.rdma"

// The DeviceClasses that the chart installs.
const (
	// ClassAny selects any healthy single device outside a named pool.
	ClassAny = "dra.rdma"
	// ClassIsolated narrows ClassAny to devices that move into the pod.
	ClassIsolated = "isolated.dra.rdma"
	// ClassRail selects healthy rails.
	ClassRail = "rail.dra.rdma"
	// ClassFollow selects the rails of whichever GPUs a device plugin gives the pod.
	ClassFollow = "follow.dra.rdma"
)

// GroupVersion identifies this API.
var GroupVersion = schema.GroupVersion{Group: DriverName, Version: "v1alpha1"}

// AddToScheme registers the custom resources. DeviceConfig is not one: it only appears inside claims and classes.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion,
		&RDMAPolicy{}, &RDMAPolicyList{}, &AffinityClaimTemplate{}, &AffinityClaimTemplateList{},
		&RDMANode{}, &RDMANodeList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
