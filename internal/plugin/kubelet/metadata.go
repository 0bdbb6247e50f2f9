package kubelet

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	cdi "tags.cncf.io/container-device-interface/specs-go"

	"github.com/dra-rdma/dra-driver-rdma/internal/inject"
	"github.com/dra-rdma/dra-driver-rdma/internal/node"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// UpdateMetadata adds to the device metadata files what attaching has decided.
func (a *Adapter) UpdateMetadata(ctx context.Context, c *prepared.Claim) error {
	helper := a.helper.Load()
	if helper == nil {
		return errors.New("the plugin is still starting")
	}
	byRequest := map[string][]kubeletplugin.Device{}
	for _, d := range devices(a.options.Snapshots.Latest().Plan, c) {
		byRequest[d.Requests[0]] = append(byRequest[d.Requests[0]], d)
	}
	for request, devices := range byRequest {
		if err := helper.UpdateRequestMetadata(ctx, c.Namespace, c.Name, c.UID, request, devices); err != nil {
			return fmt.Errorf("update the device metadata file: %w", err)
		}
	}
	return nil
}

// writeMetadataFile rewrites a device metadata file in place, since a container that waits in its hook has it mounted
// already. The only other file is the CDI spec for that mount.
func writeMetadataFile(path string, data []byte, mode fs.FileMode) error {
	if filepath.Base(path) != "metadata.json" {
		return writeMountSpec(path, data, mode)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, mode)
	if err != nil {
		return err
	}
	// Truncating last keeps the file from ever being empty. Until then, spaces cover what is left of the old content.
	info, err := file.Stat()
	if err == nil {
		padding := bytes.Repeat([]byte(" "), max(int(info.Size())-len(data), 0))
		_, err = file.Write(slices.Concat(data, padding))
	}
	if err == nil {
		err = file.Truncate(int64(len(data)))
	}
	return errors.Join(err, file.Close(), node.LabelForContainers(path))
}

// writeMountSpec gives the mounts of the CDI spec in data a type. Without one, crun 1.21 crashes in a user namespace.
func writeMountSpec(path string, data []byte, mode fs.FileMode) error {
	var spec cdi.Spec
	if err := json.Unmarshal(data, &spec); err != nil {
		return fmt.Errorf("decode the CDI spec %s: %w", path, err)
	}
	for _, device := range spec.Devices {
		for _, mount := range device.ContainerEdits.Mounts {
			mount.Type = "bind"
		}
	}
	var err error
	spec.Version, err = cdi.MinimumRequiredVersion(&spec) // A mount's type needs a later one than the helper may have set.
	if err == nil {
		data, err = json.Marshal(spec)
	}
	if err != nil {
		return err
	}
	return node.WriteFile(path, data, mode)
}

// devices is the result of Prepare, and the content of the device metadata files.
func devices(plan *offer.Plan, c *prepared.Claim) []kubeletplugin.Device {
	var all []kubeletplugin.Device
	for _, a := range c.Allocations {
		facts := inject.FactsOf(c, c.Phase(plan.Host().BootID), a)
		all = append(all, kubeletplugin.Device{
			Requests: []string{a.Request}, PoolName: a.Pool, DeviceName: a.Offer.Name(), ShareID: a.ShareID,
			CDIDeviceIDs: []string{inject.DeviceID(c.UID, a.Request)},
			Metadata:     &kubeletplugin.DeviceMetadata{Attributes: attributes(plan, a.Offer, facts), NetworkData: inject.NetworkData(facts)},
		})
	}
	return all
}

// attributes are the offer's, and lists with an entry for each of its devices.
func attributes(plan *offer.Plan, o offer.Offer, facts []inject.Facts) map[string]resourceapi.DeviceAttribute {
	all := map[string]resourceapi.DeviceAttribute{}
	for name, value := range plan.Attributes(o) {
		all[string(name)] = value
	}
	if o.Rail != nil { // It is the GPU's, and KubeVirt would pass that through in place of the NIC.
		delete(all, offer.PCIBusID)
	}
	lists := map[string][]string{}
	for _, f := range facts {
		name, gidIndex := firstInterface(f)
		values := map[string]string{"ibdevs": f.Name, "uverbs": f.Uverbs, "pciAddresses": f.PCIAddress, "interfaces": name, "gidIndexes": gidIndex}
		for key, value := range values {
			lists[key] = append(lists[key], value)
		}
	}
	for key, values := range lists {
		all[key] = resourceapi.DeviceAttribute{StringValue: new(strings.Join(values, ","))}
	}
	return all
}

func firstInterface(f inject.Facts) (name, gidIndex string) {
	if len(f.Interfaces) == 0 {
		return "", ""
	}
	first := f.Interfaces[0]
	if first.GIDIndex == nil {
		return first.Name, ""
	}
	return first.Name, strconv.Itoa(*first.GIDIndex)
}
