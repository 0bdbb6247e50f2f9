package claim

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/dra-rdma/dra-driver-rdma/internal/attach"
	"github.com/dra-rdma/dra-driver-rdma/internal/checkpoint"
	"github.com/dra-rdma/dra-driver-rdma/internal/node"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

const classesFile = "traffic-classes.json"

// trafficClasses has the host's devices on which claims have changed rdma_cm's default type of service, by ID.
type trafficClasses struct {
	BootID  string                  `json:"bootID"`
	Devices map[string]*deviceClass `json:"devices"`
}

type deviceClass struct {
	// Original has what each port had before the first claim.
	Original []string            `json:"original"`
	Claims   map[types.UID]int32 `json:"claims"`
}

// values is what the ports should have now. Claims differ only where bundles overlap, and then the highest holds.
func (d *deviceClass) values() []string {
	if len(d.Claims) == 0 {
		return d.Original
	}
	return onEachPort(slices.Max(slices.Collect(maps.Values(d.Claims))), d.Original)
}

func onEachPort(class int32, ports []string) []string {
	return slices.Repeat([]string{strconv.Itoa(int(class))}, len(ports))
}

// readClasses takes a file that is damaged, or of an earlier boot, for an empty one.
func (e *Engine) readClasses() (trafficClasses, error) {
	var classes trafficClasses
	err := e.Store.Read(classesFile, &classes)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, checkpoint.ErrDamaged) {
		return classes, err
	}
	if err != nil || classes.BootID != e.BootID || classes.Devices == nil {
		classes = trafficClasses{BootID: e.BootID, Devices: map[string]*deviceClass{}}
	}
	return classes, nil
}

// setTrafficClass gives rdma_cm the policy's class on a claim's RoCE devices, whose nodes must have been located.
func (e *Engine) setTrafficClass(ctx context.Context, c *prepared.Claim) error {
	for _, m := range c.Members() {
		if m.Grant.TrafficClass == nil || !offer.IsRoCE(m.Device) || c.Nodes[m.Device.ID].RDMACM == nil || !node.Live(e.Root) {
			continue
		}
		err := e.setDeviceClass(ctx, c, m.Device.ID, *m.Grant.TrafficClass)
		if errors.Is(err, attach.ErrNoCMConfig) {
			e.noConfigfs.Do(e.warnOfConfigfs)
		} else if err != nil {
			return fmt.Errorf("%s: set rdma_cm's traffic class: %w", offer.Describe(m.Device), err)
		}
	}
	return nil
}

func (e *Engine) warnOfConfigfs() {
	if e.Warn != nil {
		e.Warn("RDMAProblem", errors.New("trafficClass does not reach programs that use rdma_cm, since the kernel has no rdma_cm "+
			"in configfs: use a kernel with CONFIG_INFINIBAND_ADDR_TRANS_CONFIGFS, or set the type of service in those programs"))
	}
}

func (e *Engine) setDeviceClass(ctx context.Context, c *prepared.Claim, id string, class int32) error {
	unlock, err := e.Store.Lock(ctx, classesFile)
	if err != nil {
		return err
	}
	defer unlock()
	name := c.Nodes[id].Device
	current, err := attach.ReadToS(ctx, name)
	if err != nil {
		return err
	}
	wanted := onEachPort(class, current)
	// A device that is in the pod gets the host's settings back with the rest of its attachment.
	attached := c.Attachment.Device(id)
	if attached == nil || !attached.Isolate && !attached.Recreated {
		wanted, err = e.recordClass(c.UID, id, class, current)
	}
	if err != nil || slices.Equal(current, wanted) {
		return err
	}
	return attach.WriteToS(ctx, name, wanted)
}

// recordClass stores how to undo a claim's class, and returns what the device's ports should have.
func (e *Engine) recordClass(uid types.UID, id string, class int32, current []string) ([]string, error) {
	classes, err := e.readClasses()
	if err != nil {
		return nil, err
	}
	d := classes.Devices[id]
	if d == nil {
		d = &deviceClass{Original: current, Claims: map[types.UID]int32{}}
		classes.Devices[id] = d
	}
	d.Claims[uid] = class
	return d.values(), e.Store.Write(classesFile, classes)
}

// restoreTrafficClass takes a claim's class off the host's devices. After the last, they are as they were.
func (e *Engine) restoreTrafficClass(ctx context.Context, uid types.UID) error {
	classes, err := e.readClasses()
	if err != nil || len(classes.Devices) == 0 {
		return err
	}
	unlock, err := e.Store.Lock(ctx, classesFile)
	if err != nil {
		return err
	}
	defer unlock()
	classes, err = e.readClasses()
	if err != nil {
		return err
	}
	for id, d := range classes.Devices {
		before := len(d.Claims)
		maps.DeleteFunc(d.Claims, func(holder types.UID, _ int32) bool {
			_, err := e.Store.Peek(holder) // A plugin that knows no classes may have released it.
			return holder == uid || errors.Is(err, fs.ErrNotExist)
		})
		if len(d.Claims) == before {
			continue
		}
		err := e.writeClass(ctx, id, d.values())
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			e.Attacher.Report(ctx, fmt.Errorf("%s: restore rdma_cm's default_roce_tos to %v: %w", id, d.values(), err))
		}
		if len(d.Claims) == 0 {
			delete(classes.Devices, id)
		}
	}
	return e.Store.Write(classesFile, classes)
}

// writeClass finds the device by its ID, since its name may have passed to another.
func (e *Engine) writeClass(ctx context.Context, id string, values []string) error {
	host, err := node.ScanDevices(e.Root, id)
	if err != nil {
		return err
	}
	d := findDevice(host, id)
	if d == nil {
		klog.FromContext(ctx).Info("Not restoring the traffic class of a device that has gone", "device", id)
		return nil
	}
	return attach.WriteToS(ctx, d.Name, values)
}
