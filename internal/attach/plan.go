package attach

import (
	"errors"
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/netns"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// ConflictError means that something which a plan has chosen is taken, so the pod needs a new plan.
type ConflictError struct {
	// Names has the pod's existing interfaces, if one of them has a planned name.
	Names []string
	// HiddenGIDEntries look free but are not, in the GID table of the port numbered Port of the device with ID DeviceID.
	HiddenGIDEntries []int
	DeviceID         string
	Port             int

	cause error
}

func (e *ConflictError) Error() string { return e.cause.Error() }

// NewAttachment applies plan to sandbox without changing anything. The result has all that is needed to undo the attach.
func (at *Attacher) NewAttachment(sandbox prepared.Sandbox, bootID string, wants []prepared.Want, plan *prepared.Plan) (*prepared.Attachment, error) {
	if err := checkNamesFree(sandbox, wants, plan); err != nil {
		return nil, err
	}
	a := &prepared.Attachment{Sandbox: sandbox, BootID: bootID}
	for _, w := range wants {
		d, err := newDevice(sandbox, w, plan.LinksOf(w.Device.ID))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", offer.Describe(w.Device), err)
		}
		a.Devices = append(a.Devices, d)
	}
	at.planPin(a)
	return a, nil
}

// checkNamesFree returns a ConflictError if a CNI plugin has given the pod an interface with a planned name.
func checkNamesFree(sandbox prepared.Sandbox, wants []prepared.Want, plan *prepared.Plan) error {
	var names []string
	err := netns.Do(sandbox.NetNS, func() error {
		links, err := netns.Links()
		for _, link := range links {
			names = append(names, link.Attrs().Name)
		}
		return err
	})
	if err != nil {
		return err
	}
	for _, w := range wants {
		for _, planned := range plan.LinksOf(w.Device.ID) {
			if slices.Contains(names, planned.Name) {
				return &ConflictError{Names: names, cause: fmt.Errorf("the pod has an interface named %s already", planned.Name)}
			}
		}
	}
	return nil
}

func newDevice(sandbox prepared.Sandbox, w prepared.Want, planned []prepared.PlannedLink) (prepared.Device, error) {
	port, _ := w.Device.BestPort()
	d := prepared.Device{
		ID: w.Device.ID, PCIAddress: w.Device.PCI.Address, HostName: w.Device.Name, PodName: w.Device.Name, Soft: w.Device.Soft,
		RoCE: port.LinkLayer == inventory.Ethernet && !w.Device.IWARP, Isolate: w.Isolate, Interface: w.Interface,
	}
	onHost, err := deviceNamed(d.HostName)
	if err != nil {
		return d, err
	}
	if w.Interface.Mode == v1alpha1.InterfaceExternal {
		return planExternal(d, w), nil
	}
	if onHost == nil {
		return d, errors.New("it is in another network namespace; delete the pod that has it")
	}
	d.Index = onHost.Attrs.Index
	d.Parent, err = parentOf(d.HostName)
	if err != nil {
		return d, err
	}
	if err := checkUnused(d.Index, w); err != nil {
		return d, err
	}
	d.Links, err = newLinks(w, planned)
	if err != nil {
		return d, err
	}
	switch {
	case !w.RecreatesDevice():
	case w.Interface.Child():
		d.Recreated, d.PodName = true, podDeviceName(sandbox.ID, d.Links[0].Name)[:inventory.MaxUCXName]
	default: // This name lets the inventory recognise the device inside the pod, even with no checkpoint.
		d.Recreated, d.PodName = true, SoftName(d.ID)
	}
	if d.RoCE && (d.Isolate || d.Recreated) {
		d.CMDefaults, err = saveCMDefaults(d.HostName)
	}
	return d, err
}

// planExternal has nothing to do, unless a CNI plugin has moved a soft device's interface and so deleted the device.
func planExternal(d prepared.Device, w prepared.Want) prepared.Device {
	if d.Soft == "" || d.PCIAddress == "" || len(w.Device.Netdevs) == 0 {
		return d
	}
	if _, err := netns.LinkByName(w.Device.Netdevs[0]); err != nil {
		d.Recreated, d.PodName = true, SoftName(d.ID)
		d.Links = []prepared.Link{{Host: prepared.HostLink{Name: w.Device.Netdevs[0], Type: "device", Parent: d.PCIAddress}}}
	}
	return d
}

// newLinks records the host's interfaces that the attach affects. planned has an entry for each of w.ParentInterfaces.
func newLinks(w prepared.Want, planned []prepared.PlannedLink) ([]prepared.Link, error) {
	parents := w.ParentInterfaces()
	if len(parents) != len(planned) {
		return nil, &ConflictError{cause: fmt.Errorf("it has %d interfaces, and had %d when the pod was planned", len(parents), len(planned))}
	}
	saved := parents
	if w.TakesInterfaces() {
		saved = w.Device.Netdevs
	}
	var links []prepared.Link
	for _, name := range saved {
		host, err := saveLink(name)
		if err != nil {
			return nil, err
		}
		l := prepared.Link{Host: host}
		if i := slices.Index(parents, name); i >= 0 {
			l.Name, l.Index, l.VLAN = planned[i].Name, planned[i].Index, planned[i].VLAN
		}
		links = append(links, l)
	}
	return links, nil
}

// ListHostVLANs returns the IDs of the host's own VLAN interfaces on the interface named parent.
func ListHostVLANs(parent string) (sets.Set[int], error) {
	links, err := netns.Links()
	if err != nil {
		return nil, err
	}
	ids := sets.New[int]()
	i := slices.IndexFunc(links, func(l netlink.Link) bool { return l.Attrs().Name == parent })
	for _, link := range links {
		if vlan, ok := link.(*netlink.Vlan); ok && i >= 0 && vlan.ParentIndex == links[i].Attrs().Index {
			ids.Insert(vlan.VlanId)
		}
	}
	return ids, nil
}

// HasHostAddress reports whether the host's interface with this name has an address that a move would take along.
func HasHostAddress(name string) (bool, error) {
	link, err := netns.LinkByName(name)
	if err != nil {
		return false, fmt.Errorf("read interface %s: %w", name, err)
	}
	addresses, err := listAddresses(link)
	return len(addresses) > 0, err
}
