package inventory

import (
	"encoding/binary"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Layout is what bears on distances, besides the PCI tree.
type Layout struct {
	// Sockets gives, for each NUMA node, the lowest node on the same CPU socket. A node of which the host tells nothing
	// stands for a socket of its own.
	Sockets map[int]int
	// DataDirect gives, by a NIC's PCI address, the separate function through which its card reaches GPU memory.
	// Finding it needs the privilege to read PCI vital product data.
	DataDirect map[string]PCIFunction
}

const (
	// remoteDistance is the kernel's REMOTE_DISTANCE. Firmware puts the nodes of one socket nearer than that.
	remoteDistance = 20

	// The IDs of the DMA function of a ConnectX card with Data Direct.
	dataDirectVendor = "15b3"
	dataDirectDevice = "2100"
)

func (s *Scanner) readLayout(host *Host, functions map[string]*function) {
	host.Layout.Sockets = readSockets(s.root + "/sys/devices/system")
	s.cardIDs = readCardIDs(functions, s.cardIDs)
	host.Layout.DataDirect = findDataDirect(functions, s.cardIDs)
}

// numaNode is what tells which socket a node is on.
type numaNode struct {
	id int
	// cpuPackage is -1 for a node without CPUs, and where the kernel does not know.
	cpuPackage int
	// distances has an entry for each online node, in order.
	distances []string
}

func readSockets(system string) map[int]int {
	nodes := readNUMANodes(system)
	if len(nodes) == 0 {
		return nil
	}
	sockets := map[int]int{}
	for i, node := range nodes {
		sockets[node.id] = node.id
		for j, earlier := range nodes[:i] {
			if node.sharesSocket(earlier, j) {
				sockets[node.id] = sockets[earlier.id]
				break
			}
		}
	}
	return sockets
}

func readNUMANodes(system string) []numaNode {
	var nodes []numaNode
	for _, name := range list(system + "/node") {
		id, err := strconv.Atoi(strings.TrimPrefix(name, "node"))
		if err != nil {
			continue
		}
		dir := system + "/node/" + name
		firstRange, _, _ := strings.Cut(text(dir, "cpulist"), ",")
		firstCPU, _, _ := strings.Cut(firstRange, "-")
		nodes = append(nodes, numaNode{
			id:         id,
			cpuPackage: number(system+"/cpu/cpu"+firstCPU, "topology/physical_package_id", -1),
			distances:  strings.Fields(text(dir, "distance")),
		})
	}
	return nodes
}

// sharesSocket also takes the other node's position among the online ones, since node numbers may have gaps.
func (n numaNode) sharesSocket(other numaNode, position int) bool {
	if n.cpuPackage >= 0 && other.cpuPackage >= 0 {
		return n.cpuPackage == other.cpuPackage
	}
	if position >= len(n.distances) {
		return false
	}
	distance, err := strconv.Atoi(n.distances[position])
	return err == nil && distance < remoteDistance
}

func isDataDirect(f *function) bool {
	return f.Vendor == dataDirectVendor && f.DeviceID == dataDirectDevice
}

// readCardIDs gives the VPD keyword V3 by each function's directory. All functions of a ConnectX card have the same.
// Reading it goes through the card's firmware, so it is done once, and only on a host that has a DMA function.
func readCardIDs(functions map[string]*function, known map[string]string) map[string]string {
	if !slices.ContainsFunc(slices.Collect(maps.Values(functions)), isDataDirect) {
		return nil
	}
	ids := map[string]string{}
	for _, f := range functions {
		if f.Vendor != dataDirectVendor || f.Parent != "" {
			continue
		}
		id, isKnown := known[f.dir]
		if isKnown {
			ids[f.dir] = id
			continue
		}
		vpd, err := readVPD(f.dir)
		if err == nil {
			ids[f.dir] = readOnlyKeyword(vpd, "V3")
		}
	}
	return ids
}

func findDataDirect(functions map[string]*function, cardIDs map[string]string) map[string]PCIFunction {
	dmaByCard := map[string][]PCIFunction{}
	for _, f := range functions {
		if isDataDirect(f) && cardIDs[f.dir] != "" {
			dmaByCard[cardIDs[f.dir]] = append(dmaByCard[cardIDs[f.dir]], f.PCIFunction)
		}
	}
	if len(dmaByCard) == 0 {
		return nil
	}
	found := map[string]PCIFunction{}
	for _, f := range functions {
		// An ID that several DMA functions have is a placeholder, and names no card.
		dma := dmaByCard[cardIDs[f.dir]]
		if len(dma) == 1 && !isDataDirect(f) {
			found[f.Address] = dma[0]
		}
	}
	return found
}

// readOnlyKeyword returns a value from the read-only part of vital product data, or "". The data is a row of
// resources, each with a tag and a length of two bytes, that ends with a tag of the short kind.
func readOnlyKeyword(vpd []byte, keyword string) string {
	const headerSize, longTag, readOnlyTag = 3, 0x80, 0x90
	var fields []byte
	for len(vpd) >= headerSize && vpd[0]&longTag != 0 {
		end := min(headerSize+int(binary.LittleEndian.Uint16(vpd[1:])), len(vpd))
		if vpd[0] == readOnlyTag {
			fields = vpd[headerSize:end]
		}
		vpd = vpd[end:]
	}
	// A field has a keyword of two bytes, and a length of one.
	for len(fields) >= headerSize {
		end := headerSize + int(fields[2])
		if end > len(fields) {
			break
		}
		if string(fields[:2]) == keyword {
			return strings.Trim(string(fields[headerSize:end]), " \x00")
		}
		fields = fields[end:]
	}
	return ""
}
