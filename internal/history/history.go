// Package history adds to a scan of the host what only earlier scans can tell: the facts of devices that are inside
// pods, the real rate of a port that is down, which ports have only just recovered, and which links flap or damage
// packets. It is pure but for the state that it is given.
package history

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

// settleTime is how long a device that came back from a pod may take to look as it did before.
const settleTime = 30 * time.Second

// Facts is the part of the history that is stored, so that it outlives the plugin.
type Facts struct {
	// Devices are as they were when last seen on the host and in no pod's hands, by ID.
	Devices map[string]inventory.Device `json:"devices,omitempty"`
	// BestRates are the highest seen while each port was up. A port that has none may never have had a cable.
	BestRates map[string]int `json:"bestRates,omitempty"`
	// Absent has the PCI IDs of the functions that have a best rate, but are not on the bus at present.
	Absent  map[string]string     `json:"absent,omitempty"`
	Subnets map[netip.Addr]string `json:"subnets,omitempty"`
}

// Taken is a device that a claim may take from the host, or strip of its interface, at any moment.
type Taken struct {
	// Device is as it was when the claim was prepared.
	Device inventory.Device
	// State is that of its port now, wherever that is. It is empty while the device is in transit.
	State inventory.PortState
}

// History is not safe for concurrent use. Its zero value is empty.
type History struct {
	Facts Facts
	// returning has the devices that were taken when last seen, and when that was.
	returning map[string]returning
}

type returning struct {
	device inventory.Device
	since  time.Time
}

// Complete returns the host as it would be if no pod had any device, and learns from the rest. It also returns the
// time by which it must be called again, or zero.
func (h *History) Complete(scanned *inventory.Host, taken map[string]Taken, now time.Time) (*inventory.Host, time.Time) {
	live := map[string]inventory.Device{}
	var unidentified []inventory.Device
	for _, d := range scanned.Devices {
		if d.ID == "" {
			unidentified = append(unidentified, d)
		} else if !offer.MadeForPod(d.Name) {
			live[d.ID] = d
		}
	}
	frozen, again := h.frozen(live, taken, now)
	present := map[string]bool{"": true}
	for _, f := range scanned.PCI {
		present[f.Address] = f.Driver != ""
	}
	maps.DeleteFunc(frozen, func(id string, d inventory.Device) bool {
		_, visible := live[id]
		return !visible && !present[d.PCI.Address] // Unplugged.
	})
	devices := h.learn(scanned, live, frozen, present)
	host := *scanned
	host.Devices = append(slices.SortedFunc(maps.Values(devices), func(a, b inventory.Device) int {
		return cmp.Or(cmp.Compare(len(a.PCI.Address), len(b.PCI.Address)), cmp.Compare(a.PCI.Address, b.PCI.Address), cmp.Compare(a.ID, b.ID))
	}), unidentified...)
	return &host, again
}

// frozen returns the devices whose live facts are not to be believed.
func (h *History) frozen(live map[string]inventory.Device, taken map[string]Taken, now time.Time) (map[string]inventory.Device, time.Time) {
	frozen := map[string]inventory.Device{}
	still := map[string]returning{}
	var again time.Time
	for id, r := range h.returning {
		if r.since.IsZero() {
			r.since = now
		}
		if d, ok := live[id]; now.Sub(r.since) < settleTime && (!ok || !settled(d, r.device)) {
			frozen[id], still[id] = r.device, r
			again = now.Add(time.Second)
		}
	}
	for id, l := range taken {
		d := withState(l.Device, l.State)
		if earlier, ok := h.returning[id]; ok && l.State == "" {
			d = earlier.device
		}
		frozen[id], still[id] = d, returning{device: d}
	}
	h.returning = still
	return frozen, again
}

func settled(now, before inventory.Device) bool {
	port, _ := now.BestPort()
	was, _ := before.BestPort()
	gid, _ := port.BestGID()
	hadGID, _ := was.BestGID()
	return !now.Hidden && now.Verbs != nil && slices.Equal(now.Netdevs, before.Netdevs) &&
		port.State == was.State && gid.Address == hadGID.Address && gid.RoCEVersion == hadGID.RoCEVersion
}

// withState sets the state of the device's ports. An idle VF was down and counted as its PF; it goes on doing so,
// since the rate that it reported then is false.
func withState(d inventory.Device, state inventory.PortState) inventory.Device {
	port, _ := d.BestPort()
	if state == "" || state == port.State || d.PF != "" && port.State == inventory.Down && state == inventory.Active {
		return d
	}
	d.Ports = slices.Clone(d.Ports)
	for i := range d.Ports {
		if d.Ports[i].State == inventory.Down {
			d.Ports[i].RateGbps = 0 // It was false.
		}
		d.Ports[i].State = state
	}
	return d
}

func (h *History) learn(scanned *inventory.Host, live, frozen map[string]inventory.Device, present map[string]bool) map[string]inventory.Device {
	old := h.Facts
	h.Facts = Facts{Devices: map[string]inventory.Device{}, BestRates: map[string]int{}, Subnets: map[netip.Addr]string{}}
	devices := map[string]inventory.Device{}
	for id, d := range old.Devices { // The facts of a function whose driver is being reloaded will be wanted again.
		if _, exists := present[d.PCI.Address]; exists && d.PCI.Address != "" {
			h.Facts.Devices[id] = d
		}
	}
	for id, d := range live {
		if known, ok := old.Devices[id]; ok && (d.Hidden || d.NetdevsHidden) {
			known.Hidden, known.Name, known.Verbs, known.UMAD, known.ISSM = d.Hidden, d.Name, d.Verbs, d.UMAD, d.ISSM
			d = known
		}
		devices[id] = d
	}
	maps.Copy(devices, frozen)
	subnets := offer.Subnets(scanned)
	for id, d := range devices {
		port, ok := d.BestPort()
		if _, isFrozen := frozen[id]; ok && d.Unreadable == "" && (!isFrozen || old.Devices[id].ID == "") {
			remembered := offer.HostOnly(d)
			remembered.Hidden = false
			h.Facts.Devices[id] = remembered
		} else if known, ok := old.Devices[id]; ok {
			h.Facts.Devices[id] = known
		}
		if port.State != inventory.Down {
			h.Facts.BestRates[id] = port.RateGbps
		}
		if gid, ok := port.BestGID(); ok {
			if subnet := cmp.Or(subnets[gid.Address], old.Subnets[gid.Address]); subnet != "" {
				h.Facts.Subnets[gid.Address] = subnet
			}
		}
	}
	h.Facts.inheritRates(old)
	return devices
}

// inheritRates keeps a best rate for as long as no other model takes the function's place. A function may be missing
// for a while, as VFs are after a reboot, and must not come back as a port that never had a cable.
func (f *Facts) inheritRates(old Facts) {
	models := map[string]string{}
	maps.Copy(models, old.Absent)
	for id, d := range old.Devices {
		models[id] = pciID(d)
	}
	for id, d := range f.Devices {
		best := 0
		if models[id] == pciID(d) {
			best = old.BestRates[id]
		}
		f.BestRates[id] = max(f.BestRates[id], best)
	}
	for id, model := range models {
		_, present := f.Devices[id]
		// Soft devices and SFs may come and go under ever new IDs.
		transient := old.Devices[id].Soft != "" || old.Devices[id].Function == inventory.SF
		if present || transient || old.BestRates[id] == 0 {
			continue
		}
		if f.Absent == nil {
			f.Absent = map[string]string{}
		}
		f.Absent[id] = model
		f.BestRates[id] = max(f.BestRates[id], old.BestRates[id])
	}
}

func pciID(d inventory.Device) string { return d.PCI.Vendor + ":" + d.PCI.DeviceID }
