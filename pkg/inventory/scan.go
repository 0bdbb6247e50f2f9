package inventory

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"
	"time"
)

// Scan reads the host under root once. A host without RDMA has no Devices, and a device that cannot be read is listed
// as Unreadable: neither is an error.
func Scan(root string, opts Options) (*Host, error) { return NewScanner(root).Scan(opts) }

// Scanner scans one host repeatedly. It remembers what is slow to read and rarely changes, and is safe for
// concurrent use.
type Scanner struct {
	root string

	mu         sync.Mutex
	symbols    *symbols
	management map[string]bool
	cardIDs    map[string]string
	partitions partitionTables
}

// NewScanner returns a scanner for the host whose sys and proc are under root.
func NewScanner(root string) *Scanner {
	if absolute, err := filepath.Abs(root); err == nil && root != "" {
		return &Scanner{root: absolute}
	}
	return &Scanner{root: "/"}
}

// scan is the state of one pass over a host.
type scan struct {
	root, sys string
	opts      Options
	scope     *scope
	host      *Host
	functions map[string]*function
	netdevs   map[string]*netdev
	byID      map[string]*netdev
	byMAC     map[string][]*netdev
	// own gives each function's own interfaces in port order.
	own map[string][]*netdev
	// switchdev has the functions with representors.
	switchdev map[string]bool
	// uplinks has the interfaces beneath a default route. inUse is false for those whose routes are all idle.
	uplinks, inUse map[string]bool
	partitions     *partitionTables
}

// Scan reads the host as it is now. See the function Scan.
func (s *Scanner) Scan(opts Options) (*Host, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	host, functions, err := s.scan(opts.withUplinks(s.root), nil)
	if err != nil {
		return nil, err
	}
	s.describeMLX5(host)
	s.markManagement(host, functions)
	s.readLayout(host, functions)
	return host, nil
}

func (s *Scanner) scan(opts Options, scope *scope) (*Host, map[string]*function, error) {
	sys := filepath.Join(s.root, "sys")
	if !exists(sys+"/class") && !exists(sys+"/bus") && !exists(sys+"/devices") {
		return nil, nil, fmt.Errorf("%s is not the root of a Linux host: it has no sys/class, sys/bus or sys/devices", s.root)
	}
	bootID, err := ReadBootID(s.root)
	if err != nil {
		return nil, nil, err
	}
	s.partitions.startScan(time.Now())
	// Sysfs has no snapshots. A device that is renamed or moved during a pass may be seen twice, so pass again.
	const maxPasses = 3
	for passes := 1; ; passes++ {
		names, err := readNames(sys + "/class/infiniband")
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, nil, fmt.Errorf("list RDMA devices: %w", err)
		}
		pass := s.pass(sys, names, opts, scope)
		if passes == maxPasses || slices.Equal(names, list(sys+"/class/infiniband")) {
			pass.host.BootID = bootID
			return pass.host, pass.functions, nil
		}
	}
}

func (s *Scanner) pass(sys string, devices []string, opts Options, scope *scope) *scan {
	mode := text(sys, "module/ib_core/parameters/netns_mode")
	pass := &scan{
		root:       s.root,
		sys:        sys,
		opts:       opts,
		scope:      scope,
		host:       &Host{Exclusive: mode == "N" || mode == "0"},
		functions:  map[string]*function{},
		netdevs:    map[string]*netdev{},
		byID:       map[string]*netdev{},
		byMAC:      map[string][]*netdev{},
		own:        map[string][]*netdev{},
		switchdev:  map[string]bool{},
		uplinks:    map[string]bool{},
		inUse:      map[string]bool{},
		partitions: &s.partitions,
	}
	pass.host.RDMACM, _ = readCharDevice(sys+"/class/misc/rdma_cm", "rdma_cm") // It is optional.
	pass.readPCI()
	pass.readNetdevs()
	pass.findUplinks()
	pass.readDevices(devices)
	pass.host.VerbsLoaded = exists(sys+"/class/infiniband_verbs/abi_version") || exists(sys+"/module/ib_uverbs") ||
		slices.ContainsFunc(pass.host.Devices, func(d Device) bool { return d.Verbs != nil })
	return pass
}

// ReadBootID returns the kernel's ID of the present boot. It is empty if root has no such file, as in a copy of sys alone.
func ReadBootID(root string) (string, error) {
	id, err := readAttribute(root, "proc/sys/kernel/random/boot_id")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("read the boot ID: %w", err)
	}
	return id, nil
}
