package claim

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/dra-rdma/dra-driver-rdma/internal/attach"
	"github.com/dra-rdma/dra-driver-rdma/internal/guard"
	"github.com/dra-rdma/dra-driver-rdma/internal/node"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// locate finds the device nodes of all of a claim's devices, as they are now.
func (e *Engine) locate(c *prepared.Claim) (map[string]prepared.Nodes, error) {
	rdmaCM, err := e.rdmaCM()
	if err != nil {
		return nil, err
	}
	found := map[string]prepared.Nodes{}
	for _, a := range c.Allocations {
		for _, m := range a.Offer.Members {
			found[m.Device.ID], err = e.locateDevice(m.Device, c.Attachment.Device(m.Device.ID), rdmaCM)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", offer.Describe(m.Device), err)
			}
		}
	}
	return found, nil
}

// numbersTimeout bounds the wait for other pods' devices to finish moving, in predictNodes.
const numbersTimeout = 10 * time.Second

func changesDeviceNumbers(w prepared.Want) bool { return w.Isolate || w.RecreatesDevice() }

// locateOnHost is predictNodes for a claim whose attach changes no device node. It returns nil for any other.
func (e *Engine) locateOnHost(c *prepared.Claim) (map[string]prepared.Nodes, error) {
	if c.Plan == nil || c.Plan.Deferred || slices.ContainsFunc(c.Wants(), changesDeviceNumbers) {
		return nil, nil
	}
	return e.locate(c)
}

// predictNodes returns the device nodes that a Waiting claim is going to have, or nil if only the attach can tell.
func (e *Engine) predictNodes(ctx context.Context, c *prepared.Claim) (map[string]prepared.Nodes, error) {
	moved := slices.DeleteFunc(c.Wants(), func(w prepared.Want) bool { return !changesDeviceNumbers(w) })
	if c.Plan == nil || c.Plan.Deferred || len(moved) == 0 {
		return e.locateOnHost(c)
	}
	// A second soft device takes whichever number is free. And the runtime cannot limit one that does not exist yet.
	limited := findMember(c, func(m offer.Member) bool { return m.Grant.Limits != nil }) != nil
	if slices.ContainsFunc(moved, func(w prepared.Want) bool { return w.RecreatesDevice() && (w.Interface.Child() || limited) }) {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, numbersTimeout)
	defer cancel()
	unlock, err := e.Attacher.LockNumbers(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer unlock()
	found, err := e.locate(c)
	if err != nil {
		return nil, err
	}
	for _, w := range moved {
		nodes := found[w.Device.ID]
		if !attach.KeepsNumbers(e.Root, nodes) {
			return nil, nil
		}
		if w.RecreatesDevice() {
			nodes.Device = attach.SoftName(w.Device.ID)
		}
		nodes.Proof = nil // Its files come and go in the move. The hook checks those of the attached claim.
		found[w.Device.ID] = nodes
	}
	return found, nil
}

// locateDevice first tries what is known of the device, since a proof costs less than a scan. attached may be nil.
func (e *Engine) locateDevice(d inventory.Device, attached *prepared.Device, rdmaCM *prepared.CharDevice) (prepared.Nodes, error) {
	known := e.Snapshots.Latest().Plan.Device(d.ID)
	switch {
	case attached != nil && d.Soft != "" && (attached.Recreated || attached.Isolate):
		// No scan identifies a soft device inside a pod, but we know its name.
		d.Netdevs = nil
		return e.proveByName(d, attached.PodName, rdmaCM)
	case attached != nil && e.identifiable(d):
		nodes, err := e.proveByName(d, attached.PodName, rdmaCM)
		if err == nil {
			return nodes, nil
		}
	case known != nil && e.identifiable(known.Device):
		nodes, err := e.prove(known.Device, rdmaCM)
		if err == nil {
			return nodes, nil
		}
	}
	host, err := node.ScanDevices(e.Root, d.ID)
	if err != nil {
		return prepared.Nodes{}, err
	}
	now := findDevice(host, d.ID)
	if now == nil {
		return prepared.Nodes{}, fmt.Errorf("the device %w; containers start when it is back", errGone)
	}
	return e.prove(*now, rdmaCM)
}

func (e *Engine) proveByName(d inventory.Device, name string, rdmaCM *prepared.CharDevice) (prepared.Nodes, error) {
	var err error
	d.Name = name
	d.Verbs, d.UMAD, d.ISSM, err = inventory.CharDevices(e.Root, name)
	if err != nil {
		return prepared.Nodes{}, err
	}
	return e.prove(d, rdmaCM)
}

// rdmaCM returns nil while its module is not loaded.
func (e *Engine) rdmaCM() (*prepared.CharDevice, error) {
	content, err := os.ReadFile(filepath.Join(e.Root, "sys/class/misc/rdma_cm/dev"))
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	node := &prepared.CharDevice{Name: "rdma_cm"}
	if err == nil {
		_, err = fmt.Sscanf(string(content), "%d:%d", &node.Major, &node.Minor)
	}
	return node, err
}

func pciDir(d inventory.Device) string { return path.Join("/sys/bus/pci/devices", d.PCI.Address) }

// ownsItsNodes tells whether an SF's nodes are under its auxiliary device. Some kernels hang them on the PF.
func (e *Engine) ownsItsNodes(sf inventory.Device) bool {
	_, err := os.Stat(filepath.Join(e.Root, pciDir(sf), sf.Auxiliary, "infiniband_verbs"))
	return err == nil
}

// identifiable tells whether the proof of a device rules out every other. Else only a scan can tell it from the others
// of its function.
func (e *Engine) identifiable(d inventory.Device) bool {
	switch {
	case d.Soft != "":
		return true
	case d.Function == inventory.SF:
		return e.ownsItsNodes(d)
	}
	return d.ID == d.PCI.Address
}

// prove lists the sysfs files that tie the nodes to the device, and checks them. The hook checks them again.
func (e *Engine) prove(d inventory.Device, rdmaCM *prepared.CharDevice) (prepared.Nodes, error) {
	if d.Verbs == nil {
		return prepared.Nodes{}, errors.New("the device has no uverbs node: is the ib_uverbs module loaded?")
	}
	nodes := prepared.Nodes{
		Device: d.Name, Verbs: prepared.CharDevice(*d.Verbs), UMAD: prepared.CharDevices(d.UMAD), ISSM: prepared.CharDevices(d.ISSM),
		RDMACM: rdmaCM, Proof: e.identity(d),
	}
	number := func(node prepared.CharDevice) string { return fmt.Sprintf("%d:%d", node.Major, node.Minor) }
	classes := map[string][]prepared.CharDevice{"infiniband_verbs": {nodes.Verbs}, "infiniband_mad": slices.Concat(nodes.UMAD, nodes.ISSM)}
	for class, list := range classes {
		for _, node := range list {
			nodes.Proof[path.Join("/sys/class", class, node.Name, "dev")] = number(node)
			nodes.Proof[path.Join("/sys/class", class, node.Name, "ibdev")] = d.Name
		}
	}
	if rdmaCM != nil {
		nodes.Proof["/sys/class/misc/rdma_cm/dev"] = number(*rdmaCM)
	}
	return nodes, guard.CheckFiles(e.Root, nodes.Proof)
}

// identity ties a device's name to its hardware. After a reload, the name and the number can both have passed to
// another NIC, and an SF's auxiliary device can have become another SF's.
func (e *Engine) identity(d inventory.Device) map[string]string {
	proof := map[string]string{}
	class := path.Join("/sys/class/infiniband", d.Name)
	if d.Soft != "" {
		if d.Soft == "rxe" && !d.Hidden && len(d.Netdevs) > 0 {
			proof[path.Join(class, "parent")] = d.Netdevs[0]
		}
		return proof
	}
	owner := pciDir(d)
	if d.Function == inventory.SF {
		proof[path.Join(owner, d.Auxiliary, "sfnum")] = strconv.Itoa(d.Index)
	}
	if d.Function == inventory.SF && e.ownsItsNodes(d) {
		owner = path.Join(owner, d.Auxiliary)
	}
	if d.PCI.Address != "" {
		proof[path.Join(owner, "infiniband_verbs", d.Verbs.Name, "ibdev")] = d.Name
	}
	if !e.identifiable(d) && !d.Hidden && d.NodeGUID != "" {
		proof[path.Join(class, "node_guid")] = d.NodeGUID
	}
	return proof
}
