package testhost

import (
	"encoding/binary"
	"fmt"
)

// SetSockets gives the machine a NUMA node for each argument, which is the node's CPU package.
func (m *Machine) SetSockets(packages ...int) {
	if m.Files == nil {
		m.Files = map[string]string{}
	}
	for node, id := range packages {
		m.Files[fmt.Sprintf("sys/devices/system/node/node%d/cpulist", node)] = fmt.Sprintf("%d-%d", 4*node, 4*node+3)
		m.Files[fmt.Sprintf("sys/devices/system/cpu/cpu%d/topology/physical_package_id", 4*node)] = fmt.Sprint(id)
	}
}

// DataDirect is the DMA function of the ConnectX-8 card whose NICs have CardVPD(card).
func DataDirect(address string, at Place, card string) *Function {
	return &Function{Address: address, Place: at, Class: "080100", ID: "15b3:2100", Driver: "mlx5_ib", VPD: CardVPD(card)}
}

// CardVPD is the vital product data of a ConnectX card with this ID in the keyword V3.
func CardVPD(card string) string {
	resource := func(tag byte, content string) string {
		return string(binary.LittleEndian.AppendUint16([]byte{tag}, uint16(len(content)))) + content
	}
	field := func(keyword, value string) string { return keyword + string([]byte{byte(len(value))}) + value }
	return resource(0x82, "ConnectX") + resource(0x90, field("PN", "900-V3")+field("V3", card)+field("RV", "\x00")) + "\x78"
}
