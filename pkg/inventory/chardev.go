package inventory

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// node is an entry of infiniband_verbs or infiniband_mad. Unlike the devices themselves, these are visible from
// every network namespace.
type node struct {
	name, dir string
	// parent is the directory of the hardware, which tells devices of one name in different namespaces apart.
	parent string
}

// readNodes lists nodes by the name of their device.
func readNodes(sys string, scope *scope) map[string][]node {
	nodes := map[string][]node{}
	for _, class := range []string{sys + "/class/infiniband_verbs", sys + "/class/infiniband_mad"} {
		for _, name := range list(class) {
			dir, parent := locate(class, name)
			if !scope.hasParent(parent) {
				continue
			}
			if ibdev := text(dir, "ibdev"); ibdev != "" {
				nodes[ibdev] = append(nodes[ibdev], node{name, dir, parent})
			}
		}
	}
	return nodes
}

func (n node) isVerbs() bool { return strings.HasPrefix(n.name, "uverbs") }

// splitNodes divides the nodes that carry one device name into those of the device at parent, and the rest.
func splitNodes(nodes []node, parent string) (mine, rest []node) {
	if countVerbs(nodes) <= 1 {
		return nodes, nil
	}
	for _, n := range nodes {
		if n.parent == parent {
			mine = append(mine, n)
		} else {
			rest = append(rest, n)
		}
	}
	return mine, rest
}

func countVerbs(nodes []node) (count int) {
	for _, n := range nodes {
		if n.isVerbs() {
			count++
		}
	}
	return count
}

// openNodes reads one device's numbers. Only uverbs is essential, so another node that cannot be read is left out.
func openNodes(nodes []node) (verbs *CharDevice, umad, issm []CharDevice, err error) {
	if countVerbs(nodes) > 1 {
		return nil, nil, nil, errors.New("devices in several network namespaces have this name: rename one")
	}
	for _, n := range nodes {
		c, readErr := readCharDevice(n.dir, n.name)
		switch {
		case readErr != nil && n.isVerbs():
			err = readErr
		case readErr != nil:
		case n.isVerbs():
			verbs = c
		case strings.HasPrefix(n.name, "umad"):
			umad = append(umad, *c)
		case strings.HasPrefix(n.name, "issm"):
			issm = append(issm, *c)
		}
	}
	return verbs, umad, issm, err
}

func readCharDevice(dir, name string) (*CharDevice, error) {
	value, err := readAttribute(dir, "dev")
	if err != nil {
		return nil, err
	}
	first, second, _ := strings.Cut(value, ":")
	major, majorErr := strconv.ParseUint(first, 10, 32)
	minor, minorErr := strconv.ParseUint(second, 10, 32)
	if majorErr != nil || minorErr != nil {
		return nil, fmt.Errorf("%s/dev holds %q, not a device number", dir, value)
	}
	return &CharDevice{Name: name, Major: int64(major), Minor: int64(minor)}, nil
}

// CharDevices looks up the present nodes of the device with this kernel name, in whichever network namespace it is.
// A move between namespaces renumbers them. If there is no uverbs node, the error wraps fs.ErrNotExist.
func CharDevices(root, ibdev string) (verbs *CharDevice, umad, issm []CharDevice, err error) {
	sys := filepath.Join(root, "sys")
	nodes := readNodes(sys, nil)[ibdev]
	if !slices.ContainsFunc(nodes, node.isVerbs) {
		return nil, nil, nil, fmt.Errorf("find the uverbs node of %s: %w", ibdev, fs.ErrNotExist)
	}
	verbs, umad, issm, err = openNodes(nodes)
	if err != nil {
		return nil, nil, nil, fmt.Errorf("find the uverbs node of %s: %w", ibdev, err)
	}
	return verbs, umad, issm, nil
}
