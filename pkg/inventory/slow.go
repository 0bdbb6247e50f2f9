package inventory

import (
	"bufio"
	"bytes"
	"cmp"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
)

const mlx5Driver = "mlx5_core"

// symbols is what kallsyms said about one load of the mlx5_ib module.
type symbols struct {
	// module is the module's sysfs directory, which a reload replaces. It is nil if there is none.
	module fs.FileInfo
	devx   *bool
}

func (c *symbols) describes(module fs.FileInfo) bool {
	if c == nil || c.module == nil || module == nil {
		return c != nil && c.module == nil && module == nil
	}
	return os.SameFile(c.module, module) && c.module.ModTime().Equal(module.ModTime())
}

func isMLX5(d Device) bool { return d.Soft == "" && d.PCI.Driver == mlx5Driver }

func (s *Scanner) describeMLX5(host *Host) {
	dir := s.root + "/sys/module/mlx5_ib"
	module, _ := os.Stat(dir) // A built-in driver without parameters has no directory.
	if module != nil || slices.ContainsFunc(host.Devices, isMLX5) {
		if !s.symbols.describes(module) {
			s.symbols = nil
			if devx, err := findDEVX(s.root + "/proc/kallsyms"); err == nil {
				s.symbols = &symbols{module, devx}
			}
		}
		host.MLX5 = Module{Loaded: true, OutOfTree: strings.Contains(text(dir, "taint"), "O"), Version: text(dir, "version")}
		if s.symbols != nil && s.symbols.devx != nil {
			host.MLX5.DEVX = new(*s.symbols.devx)
		}
	}
	for i, d := range host.Devices {
		host.Devices[i].DEVX = new(false)
		if isMLX5(d) {
			host.Devices[i].DEVX = host.MLX5.DEVX
		}
	}
}

// findDEVX looks for the asynchronous half of DEVX, which came later than the rest. Symbol names are readable without
// privilege. A kernel that lists no DEVX symbol at all proves nothing.
func findDEVX(kallsyms string) (*bool, error) {
	file, err := os.Open(kallsyms)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var devx *bool
	lines := bufio.NewScanner(file)
	lines.Buffer(make([]byte, 64<<10), 64<<10)
	for lines.Scan() {
		if !bytes.Contains(lines.Bytes(), []byte("DEVX")) {
			continue
		}
		// Address, type, name and, unless it is built in, the module.
		f := strings.Fields(lines.Text())
		if len(f) < 3 || len(f) > 3 && f[3] != "[mlx5_ib]" {
			continue
		}
		if strings.Contains(f[2], "DEVX_ASYNC") {
			return new(true), nil
		}
		devx = new(false)
	}
	return devx, lines.Err()
}

// markManagement finds the ConnectX functions that manage NVLink switches, by the mark in their vital product data.
// Not all functions of such a bridge carry it, so one mark covers its slot. Reading it goes through the card's firmware
// four bytes at a time, so it is done once, and only where needed.
func (s *Scanner) markManagement(host *Host, functions map[string]*function) {
	known := map[string]bool{}
	marked := map[string]bool{}
	for _, d := range host.Devices {
		ethernet := slices.ContainsFunc(d.Ports, func(p Port) bool { return p.LinkLayer == Ethernet })
		if d.PCI.Vendor != "15b3" || d.PCI.Parent != "" || d.Soft != "" || ethernet {
			continue
		}
		for _, address := range slotFunctions(d.PCI.Address) {
			if s.isMarked(functions[address], known) {
				marked[slotOf(address)] = true
			}
		}
	}
	for i, d := range host.Devices {
		if d.Soft == "" && d.PCI.Vendor == "15b3" && marked[slotOf(cmp.Or(d.PF, d.PCI.Address))] {
			host.Devices[i].Management = true
		}
	}
	s.management = known
}

// isMarked takes nil, and adds what it learns to known. Data that cannot be read is tried again in the next scan.
func (s *Scanner) isMarked(f *function, known map[string]bool) bool {
	if f == nil || f.Vendor != "15b3" || f.Parent != "" {
		return false
	}
	key := f.dir + "/" + f.DeviceID
	if marked, ok := known[key]; ok {
		return marked
	}
	marked, ok := s.management[key]
	if !ok {
		vpd, err := readVPD(f.dir)
		if err != nil {
			return false
		}
		marked = bytes.Contains(vpd, []byte("SMDL=SW_MNG"))
	}
	known[key] = marked
	return marked
}

func readVPD(dir string) ([]byte, error) {
	file, err := os.Open(dir + "/vpd")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	const maxSize = 32 << 10
	return io.ReadAll(io.LimitReader(file, maxSize))
}
