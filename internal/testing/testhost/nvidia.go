package testhost

import "fmt"

// SetNVIDIAInformation gives a GPU the file in procfs in which NVIDIA's driver describes it. An empty UUID is left out.
func (m *Machine) SetNVIDIAInformation(address, uuid string, minor int) {
	text := "Model: \t\t NVIDIA H100 80GB HBM3\nIRQ:   \t\t 18\n"
	if uuid != "" {
		text += "GPU UUID: \t " + uuid + "\n"
	}
	text += fmt.Sprintf("Video BIOS: \t 96.00.74.00.01\nBus Type: \t PCIe\nBus Location: \t %s\nDevice Minor: \t %d\nGPU Excluded:\t No", address, minor)
	if m.Files == nil {
		m.Files = map[string]string{}
	}
	m.Files["proc/driver/nvidia/gpus/"+address+"/information"] = text
}
