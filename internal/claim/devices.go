package claim

import (
	"errors"
	"fmt"
	"slices"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/address"
	"github.com/dra-rdma/dra-driver-rdma/internal/attach"
	"github.com/dra-rdma/dra-driver-rdma/internal/node"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

var (
	errGone    = errors.New("is gone from the host")
	errAway    = errors.New("is still in another network namespace; the pod starts when it is back")
	errNoBlock = errors.New("no address block")

	transientErrors = []error{errGone, errAway, errNoBlock, address.ErrBlockExhausted}
)

// checkBeforeSandbox makes in Prepare the checks that need no sandbox, so that a pod which cannot have its devices
// hears of it from kubelet, and holds up no other.
func (e *Engine) checkBeforeSandbox(c *prepared.Claim) error {
	if !slices.ContainsFunc(c.Wants(), moves) {
		return nil
	}
	wants, err := e.currentWants(c.Wants())
	if isTransient(err) {
		return nil
	}
	if err != nil || !node.Live(e.Root) {
		return err
	}
	for _, w := range wants {
		if err := attach.CheckUnused(w); err != nil {
			return fmt.Errorf("%s: %w", offer.Describe(w.Device), err)
		}
	}
	return nil
}

func moves(w prepared.Want) bool { return w.Isolate || w.TakesInterfaces() }

// currentWants reads the devices of wants again, by their IDs: any name may have passed to another device since.
func (e *Engine) currentWants(wants []prepared.Want) ([]prepared.Want, error) {
	var ids []string
	for _, w := range wants {
		ids = append(ids, w.Device.ID)
	}
	host, err := node.ScanDevices(e.Root, ids...)
	if err != nil {
		return nil, err
	}
	nodeLinks := offer.NodeInterfaces(host, e.Snapshots.Latest().Addresses)
	for i, w := range wants {
		wants[i].Device, err = current(w, findDevice(host, w.Device.ID), nodeLinks)
		if err != nil {
			return nil, fmt.Errorf("%s %w", offer.Describe(w.Device), err)
		}
	}
	return wants, nil
}

func findDevice(host *inventory.Host, id string) *inventory.Device {
	i := slices.IndexFunc(host.Devices, func(d inventory.Device) bool { return d.ID == id && !offer.MadeForPod(d.Name) })
	if i < 0 {
		return nil
	}
	return &host.Devices[i]
}

// current returns the device to attach, given what the host has under its ID.
func current(w prepared.Want, now *inventory.Device, nodeLinks map[string]string) (inventory.Device, error) {
	if w.Interface.Mode == v1alpha1.InterfaceExternal {
		return currentExternal(w.Device, now)
	}
	if now == nil {
		return w.Device, errGone
	}
	d, takes := *now, w.TakesInterfaces()
	const stays = ", so it is not moved; delete the pod to have it placed again"
	switch {
	case d.Hidden || d.NetdevsHidden || takes && len(d.Netdevs) < len(w.Device.Netdevs):
		return d, errAway
	case !moves(w):
		return d, nil
	case d.Uplink:
		return d, errors.New("now carries the host's default route" + stays)
	case takes && (d.Enslaved || d.Bond != ""):
		return d, errors.New("now has its interface in a bond or beneath another" + stays)
	}
	for _, name := range d.Netdevs {
		if nodeLinks[name] != "" {
			return d, fmt.Errorf("now carries the node's address %s%s", nodeLinks[name], stays)
		}
	}
	return d, nil
}

// currentExternal allows for CNI plugins, which may have moved the device or its interface into the pod by now. That
// hides its ports, and deletes a soft device.
func currentExternal(was inventory.Device, now *inventory.Device) (inventory.Device, error) {
	switch {
	case now == nil && was.Soft == "":
		return was, errGone
	case now == nil:
		return was, nil
	case now.Hidden || now.NetdevsHidden:
		was.Name = now.Name
		return was, nil
	}
	return *now, nil
}
