package fabric

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
	"github.com/dra-rdma/dra-driver-rdma/internal/inject"
)

// Claimed is a target with the devices that its claim's status lists.
type Claimed struct {
	Target
	Devices []inject.Facts
}

// probeFunctions also print the first entries of each partition table, since perftest takes a P_Key by its index.
const probeFunctions = tagFunction + `
for program in ibv_devinfo ib_write_bw timeout date; do
	command -v $program >/dev/null || echo "missing $program"
done
describe() {
	ibv_devinfo -v -d "$1" 2>&1
	for table in /sys/class/infiniband/"$1"/ports/*/pkeys; do
		port=${table%/pkeys} index=0
		while read -r key <"$table/$index"; do
			case $key in 0x8000) ;; 0x[89a-f]???) echo "full_member: ${port##*/} $index"; break ;; esac
			index=$((index + 1))
		done
	done 2>/dev/null
}
`

// ProbeScript asks a pod what its programs will see of its devices.
func ProbeScript(claimed []Claimed) string {
	script := probeFunctions
	for i, c := range claimed {
		for j, d := range c.Devices {
			script += fmt.Sprintf("describe %s | tag %d.%d\n", quote(d.Name), i, j)
		}
	}
	return script
}

// Ports reads the output of ProbeScript. A target gives at least one port, with a Skip if it cannot be used.
func Ports(claimed []Claimed, podIP netip.Addr, output string) []Port {
	lines := untag(output)
	var ports []Port
	for i, c := range claimed {
		if len(lines["missing"]) > 0 {
			c.Skip = "the image lacks " + strings.Join(lines["missing"], ", ")
		}
		if len(c.Devices) == 0 {
			c.Skip = cmp.Or(c.Skip, "its claim's status lists no device")
		}
		if c.Skip != "" {
			ports = append(ports, c.Port)
			continue
		}
		for j, facts := range c.Devices {
			ports = append(ports, c.portsOf(facts, lines[fmt.Sprintf("%d.%d", i, j)])...)
		}
	}
	count := map[Ring]int{}
	for i, p := range ports {
		// A port that is skipped counts too, or those after it would meet their peers' wrong NIC.
		ports[i].Ring.Nth = count[p.Ring]
		count[p.Ring]++
		if p.Transport == RoCE || p.Transport == IWARP {
			ports[i].Ring.Network += fmt.Sprint(" ", p.Transport, " ", p.Address.BitLen())
		}
		ports[i].PodIP = podIP
	}
	return ports
}

func (c Claimed) portsOf(facts inject.Facts, lines []string) []Port {
	base := c.Port
	base.Device, base.PCIAddress = facts.Name, facts.PCIAddress
	described := parseDevinfo(lines)
	if len(described) == 0 {
		base.Skip = "ibv_devinfo cannot open it, perhaps because the image lacks its provider: " + lastLine(lines)
		return []Port{base}
	}
	// The second port of a card is often not cabled.
	active := slices.DeleteFunc(described, func(p devinfoPort) bool { return !p.active })
	if len(active) == 0 {
		base.Skip = "its port is not active"
		return []Port{base}
	}
	subnet, _ := netip.ParsePrefix(c.offer.text(v1alpha1.AttributeFabric)) // The zero prefix contains nothing.
	var ports []Port
	for i, d := range active {
		p := base
		p.PortNumber = d.number
		p.Wire = fmt.Sprint(cmp.Or(c.offer.pf(), facts.Name), "/", d.number)
		var own inject.Interface
		if len(facts.Interfaces) > 0 {
			own = facts.Interfaces[min(i, len(facts.Interfaces)-1)]
		}
		p.Endpoint, p.Skip = d.endpoint(own, subnet)
		ports = append(ports, p)
	}
	return ports
}

type devinfoPort struct {
	number, pkeyIndex int
	active            bool
	transport         Transport
	gids              []gid
}

type gid struct {
	index   int
	address netip.Addr
	v1      bool
}

var gidLine = regexp.MustCompile(`^GID\[ *(\d+)\]:\s+([^\s,]+)(, RoCE v1)?`)

func parseDevinfo(lines []string) []devinfoPort {
	var ports []devinfoPort
	iWARP := false
	for _, line := range lines {
		key, value, _ := strings.Cut(line, ":")
		value = strings.TrimSpace(value)
		if key == "transport" {
			iWARP = strings.HasPrefix(value, "iWARP")
		}
		number, err := strconv.Atoi(value)
		if key == "port" && err == nil {
			ports = append(ports, devinfoPort{number: number, transport: EFA})
		}
		for i := range ports {
			if key == "full_member" && strings.HasPrefix(value, fmt.Sprint(ports[i].number, " ")) {
				ports[i].pkeyIndex, _ = strconv.Atoi(strings.Fields(value)[1]) // The script has counted it.
			}
		}
		if len(ports) > 0 {
			ports[len(ports)-1].read(line, iWARP)
		}
	}
	return ports
}

func (p *devinfoPort) read(line string, iWARP bool) {
	match := gidLine.FindStringSubmatch(line)
	switch {
	case match != nil:
		index, _ := strconv.Atoi(match[1])      // It is all digits.
		address, _ := netip.ParseAddr(match[2]) // The zero address is never chosen.
		p.gids = append(p.gids, gid{index, address.Unmap(), match[3] != ""})
	case strings.HasPrefix(line, "state:"):
		p.active = strings.Contains(line, "PORT_ACTIVE")
	case !strings.HasPrefix(line, "link_layer:"):
	case iWARP:
		p.transport = IWARP
	case strings.HasSuffix(line, "Ethernet"):
		p.transport = RoCE
	case strings.HasSuffix(line, "InfiniBand"):
		p.transport = InfiniBand
	}
}

// endpoint picks the address to send from. On RoCE that is the pod's own if it has one, or else the host's.
func (p devinfoPort) endpoint(own inject.Interface, subnet netip.Prefix) (e Endpoint, skip string) {
	e.Transport = p.transport
	var addresses []netip.Addr
	for _, text := range own.Addresses {
		prefix, _ := netip.ParsePrefix(text) // The zero address is not a global one.
		if prefix.Addr().IsGlobalUnicast() {
			addresses = append(addresses, prefix.Addr())
		}
	}
	switch p.transport {
	case InfiniBand:
		e.PKeyIndex = p.pkeyIndex
	case IWARP:
		if len(addresses) == 0 {
			return e, "iWARP needs an interface with an address in the pod: give it one in the RDMAPolicy"
		}
		e.Address = slices.MinFunc(addresses, netip.Addr.Compare)
	case RoCE:
		usable := slices.DeleteFunc(slices.Clone(p.gids), func(g gid) bool {
			return !g.address.IsGlobalUnicast() || len(addresses) > 0 && !slices.Contains(addresses, g.address)
		})
		if len(usable) == 0 {
			return e, "the pod sees no routable GID on it: give the host's interface an address, or pods one in the RDMAPolicy"
		}
		// An old ibv_devinfo prints no versions. An address then has version 2 at the later of its two indexes.
		best := slices.MinFunc(usable, func(a, b gid) int {
			return cmp.Or(trueFirst(!a.v1, !b.v1), trueFirst(a.address.Is4(), b.address.Is4()),
				trueFirst(subnet.Contains(a.address), subnet.Contains(b.address)), cmp.Compare(a.index, b.index))
		})
		for _, g := range usable {
			if g.address == best.address && g.v1 == best.v1 {
				e.GIDIndex, e.Address = g.index, g.address
			}
		}
	}
	return e, ""
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
