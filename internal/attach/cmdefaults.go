package attach

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

// rdma_cm has a type of service and a RoCE version for each port, which lossless fabrics set in configfs. It resets
// both whenever the device changes namespace or is made again.
const (
	tosFile, initialToS   = "default_roce_tos", "0"
	modeFile, initialMode = "default_roce_mode", "RoCE v2"
)

// configfsTurn keeps one caller from removing a device's directory under another.
var configfsTurn sync.Mutex

// ErrNoCMConfig means that the kernel has no configfs, or that rdma_cm is not in it.
var ErrNoCMConfig = errors.New("rdma_cm is not in configfs")

// classifyFsopenError tells a kernel without configfs from a failure that may pass, such as EMFILE or EPERM.
func classifyFsopenError(err error) error {
	if errors.Is(err, unix.ENODEV) || errors.Is(err, unix.ENOSYS) {
		return ErrNoCMConfig
	}
	return fmt.Errorf("open configfs: %w", err)
}

// withCMPorts calls f with the device's directory "ports" in configfs. The error is unix.ENODEV while rdma_cm does not
// know the device, and ErrNoCMConfig if it has no settings at all.
func withCMPorts(device string, f func(dir string) error) error {
	configfsTurn.Lock()
	defer configfsTurn.Unlock()
	// The container has no configfs. This mount is in no tree, and ends with its descriptor.
	config, err := unix.Fsopen("configfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return classifyFsopenError(err)
	}
	defer unix.Close(config)
	if err := unix.FsconfigCreate(config); err != nil {
		return fmt.Errorf("open configfs: %w", err)
	}
	mount, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("mount configfs: %w", err)
	}
	defer unix.Close(mount)
	dir := fmt.Sprintf("/proc/self/fd/%d/rdma_cm/%s", mount, device)
	// The directory is only a view of the settings, which outlast it.
	err = os.Mkdir(dir, 0o755)
	switch {
	case err == nil:
		defer os.Remove(dir)
	case errors.Is(err, fs.ErrNotExist):
		return ErrNoCMConfig
	case !errors.Is(err, fs.ErrExist):
		return err
	}
	return f(path.Join(dir, "ports"))
}

func readSetting(dir string, port int, file string) (string, error) {
	content, err := os.ReadFile(path.Join(dir, strconv.Itoa(port), file))
	return strings.TrimSpace(string(content)), err
}

// saveCMDefaults lists the ports whose settings are not those of a new device.
func saveCMDefaults(device string) ([]prepared.CMDefaults, error) {
	var changed []prepared.CMDefaults
	err := withCMPorts(device, func(dir string) error {
		ports, err := os.ReadDir(dir)
		for i := range ports {
			tos, tosErr := readSetting(dir, i+1, tosFile)
			mode, modeErr := readSetting(dir, i+1, modeFile)
			err = errors.Join(err, tosErr, modeErr)
			if tos != initialToS || mode != initialMode {
				changed = append(changed, prepared.CMDefaults{Port: i + 1, ToS: tos, RoCEMode: mode})
			}
		}
		return err
	})
	if errors.Is(err, ErrNoCMConfig) || errors.Is(err, unix.ENODEV) {
		return nil, nil // Nobody can have set anything.
	}
	if err != nil {
		return nil, fmt.Errorf("read rdma_cm's settings: %w", err)
	}
	return changed, nil
}

var errNotInCM = errors.New("rdma_cm does not have the device")

// awaitCMPorts is withCMPorts, but waits for rdma_cm, which hears of a device a moment after netlink shows it.
func awaitCMPorts(ctx context.Context, device string, f func(dir string) error) error {
	return poll(ctx, returnTimeout/6, errNotInCM, func() (bool, error) {
		err := withCMPorts(device, f)
		if errors.Is(err, unix.ENODEV) {
			return false, nil
		}
		return true, err
	})
}

func writeSetting(dir string, port int, file, value string) error {
	return os.WriteFile(path.Join(dir, strconv.Itoa(port), file), []byte(value), 0)
}

func writeCMDefaults(ctx context.Context, device string, all []prepared.CMDefaults) error {
	return awaitCMPorts(ctx, device, func(dir string) (err error) {
		for _, d := range all {
			err = errors.Join(err, writeSetting(dir, d.Port, tosFile, d.ToS), writeSetting(dir, d.Port, modeFile, d.RoCEMode))
		}
		return err
	})
}

// ReadToS gives rdma_cm's default type of service on each port of a device, in whichever namespace that is. The error is
// ErrNoCMConfig if the kernel has no such setting.
func ReadToS(ctx context.Context, device string) (values []string, err error) {
	err = awaitCMPorts(ctx, device, func(dir string) error {
		ports, err := os.ReadDir(dir)
		for i := range ports {
			value, readErr := readSetting(dir, i+1, tosFile)
			values, err = append(values, value), errors.Join(err, readErr)
		}
		return err
	})
	return values, err
}

// WriteToS takes a value for each port.
func WriteToS(ctx context.Context, device string, values []string) error {
	return awaitCMPorts(ctx, device, func(dir string) (err error) {
		for i, value := range values {
			err = errors.Join(err, writeSetting(dir, i+1, tosFile, value))
		}
		return err
	})
}

// setCMSteps give the pod's device the host's settings. Without them its traffic would leave the lossless class.
func (j job) setCMSteps() []step {
	if len(j.device.CMDefaults) == 0 {
		return nil
	}
	return []step{{"set rdma_cm's defaults", func(ctx context.Context) error {
		return writeCMDefaults(ctx, j.device.PodName, j.device.CMDefaults)
	}}}
}

func (j job) restoreCMSteps() []step {
	// The host's device has stayed where it was.
	if len(j.device.CMDefaults) == 0 || j.device.Recreated && j.device.Interface.Child() {
		return nil
	}
	return []step{{"restore rdma_cm's defaults", func(ctx context.Context) error {
		device, err := deviceNamed(j.device.HostName)
		if err != nil || device == nil {
			return err
		}
		err = writeCMDefaults(ctx, j.device.HostName, j.device.CMDefaults)
		if err != nil && ctx.Err() == nil {
			j.giveUp(ctx, fmt.Errorf("restore rdma_cm's settings %+v: %w", j.device.CMDefaults, err))
			return nil
		}
		return err
	}}}
}
