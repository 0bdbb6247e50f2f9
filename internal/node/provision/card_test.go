package provision

import (
	"context"
	"encoding/hex"
	"fmt"
	"maps"
	"net"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/dra-rdma/dra-driver-rdma/internal/sriov"
	"github.com/dra-rdma/dra-driver-rdma/internal/testing/testhost"
	"github.com/dra-rdma/dra-driver-rdma/pkg/inventory"
)

const (
	cardAddress = "0000:9d:00.0"
	cardGUID    = "a088c20300123456"
)

// card is a Kernel with one InfiniBand PF, ib0, on a described host. It behaves as the source of mlx5 says: a VF starts
// with zero GUIDs and its link disabled, reads its GUIDs when its driver binds, and inherits the settings of the last VF
// with its index.
type card struct {
	*testhost.Host
	autoprobe string
	vfs       []*testhost.Function
	settings  map[int]vfSettings
	// room is the most VFs that the host has MMIO space for, and fail an attribute or setting that cannot be written.
	room int
	fail string
	// writes counts the changes to sriov_numvfs.
	writes int
	// user has the VFs' devices, and kernelUser the PF's.
	user, kernelUser string
	children         map[string]string
}

type vfSettings struct {
	nodeGUID, portGUID string
	follows            bool
}

func newCard(t *testing.T) *card {
	m := testhost.Server()
	m.Files = map[string]string{}
	pf := m.Add(testhost.InfiniBand(cardAddress, testhost.OnRootPort(0x9c, 1), "mlx5_0", "ib0", 400))
	pf.Netdevs[0].MAC = "00:00:10:49:fe:80:00:00:00:00:00:00:a0:88:c2:03:00:12:34:56"
	m.Files[pf.Dir()+"/sriov_totalvfs"] = "8"
	c := &card{Host: testhost.Write(t, m), autoprobe: "1", settings: map[int]vfSettings{}, room: 8}
	c.update(func(*testhost.Machine) {})
	return c
}

func (c *card) update(change func(*testhost.Machine)) {
	c.Update(func(m *testhost.Machine) {
		change(m)
		dir := m.Function(cardAddress).Dir()
		m.Files[dir+"/"+autoprobe], m.Files[dir+"/"+numVFs] = c.autoprobe, strconv.Itoa(len(c.vfs))
	})
}

func (c *card) reboot(bootID string) {
	c.autoprobe, c.settings = "1", map[int]vfSettings{}
	c.update(func(m *testhost.Machine) {
		c.setCount(m, 0)
		m.BootID = bootID
	})
}

func (c *card) Write(file, value string) error {
	count, _ := strconv.Atoi(value)
	switch path.Base(file) {
	case c.fail:
		return syscall.EROFS
	case autoprobe:
		c.update(func(*testhost.Machine) { c.autoprobe = value })
	case "drivers_probe":
		c.update(func(m *testhost.Machine) { c.probe(m, slices.Index(c.vfs, m.Function(value))) })
	case numVFs:
		if count > 0 && len(c.vfs) > 0 {
			return syscall.EBUSY
		}
		if count > c.room {
			return syscall.ENOMEM
		}
		c.writes++
		c.update(func(m *testhost.Machine) { c.setCount(m, count) })
	default:
		return syscall.ENOENT
	}
	return nil
}

func (c *card) setCount(m *testhost.Machine, count int) {
	for _, vf := range c.vfs {
		m.Remove(vf.Address)
		maps.DeleteFunc(m.Files, func(file, _ string) bool { return strings.HasPrefix(file, vf.Dir()) })
	}
	c.vfs = nil
	for i := range count {
		c.vfs = append(c.vfs, m.Add(&testhost.Function{
			Address: fmt.Sprintf("0000:9d:01.%d", i), Place: m.Function(cardAddress).Place, Class: "020700", ID: "15b3:101e", PF: cardAddress,
		}))
		c.probe(m, i)
	}
}

func (c *card) probe(m *testhost.Machine, index int) {
	vf, settings := c.vfs[index], c.settings[index]
	if c.autoprobe != "1" || vf.Driver != "" {
		return
	}
	name := fmt.Sprint("mlx5_", index+1)
	bound := testhost.InfiniBand(vf.Address, vf.Place, name, fmt.Sprint("ib0v", index), 400)
	vf.Driver, vf.Netdevs, vf.Devices = bound.Driver, bound.Netdevs, bound.Devices
	guid := fmt.Sprintf("%016s", settings.nodeGUID)
	m.Files[vf.Dir()+"/infiniband/"+name+"/node_guid"] = strings.Join([]string{guid[:4], guid[4:8], guid[8:12], guid[12:]}, ":")
	if !settings.follows || settings.portGUID == "" {
		vf.Devices[0].SetState(inventory.Down)
		vf.Devices[0].Ports[0].GIDs = nil
	}
}

func (c *card) set(what, netdev string, index int, change func(*vfSettings)) error {
	if netdev != "ib0" || index >= len(c.vfs) || what == c.fail {
		return syscall.EINVAL
	}
	settings := c.settings[index]
	change(&settings)
	c.settings[index] = settings
	return nil
}

func (c *card) SetMAC(string, int, net.HardwareAddr) error { return syscall.EOPNOTSUPP }

func (c *card) SetNodeGUID(netdev string, vf int, guid net.HardwareAddr) error {
	return c.set("node GUID", netdev, vf, func(s *vfSettings) { s.nodeGUID = hex.EncodeToString(guid) })
}

func (c *card) SetPortGUID(netdev string, vf int, guid net.HardwareAddr) error {
	return c.set("port GUID", netdev, vf, func(s *vfSettings) { s.portGUID = hex.EncodeToString(guid) })
}

func (c *card) FollowLink(netdev string, vf int) error {
	return c.set("link state", netdev, vf, func(s *vfSettings) { s.follows = true })
}

func (c *card) Ask(pf *sriov.PF) { pf.Asked = true }

func (c *card) Children() (map[string]string, error) { return c.children, nil }

func (c *card) KernelUser(inventory.Device) (string, error) { return c.kernelUser, nil }

func (c *card) DeviceUser(inventory.Device) (string, error) { return c.user, nil }

func (c *card) DeleteDevice(context.Context, string) error { return syscall.EINVAL }
