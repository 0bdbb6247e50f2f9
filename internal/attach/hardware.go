package attach

import (
	"context"
	"slices"

	"github.com/dra-rdma/dra-driver-rdma/api/v1alpha1"
)

// attachHardware moves the RDMA device before it touches any interface: the move destroys the device's IPoIB
// interfaces, children included, and makes new ones.
func (j job) attachHardware() []step {
	var steps []step
	if j.device.Isolate {
		steps = withNumbersLocked(step{"move device", j.moveDevice})
	}
	return append(steps, j.interfaceSteps()...)
}

// detachHardware restores the host's interfaces last, for the same reason.
func (j job) detachHardware() []step {
	steps := j.removeInterfaceSteps()
	if j.device.Isolate {
		steps = append(steps, j.returnDeviceSteps()...)
	}
	if j.device.Isolate || j.mode() == v1alpha1.InterfaceMove {
		steps = append(steps, j.restoreSteps()...)
	}
	return steps
}

func (j job) returnDeviceSteps() []step {
	return append(withNumbersLocked(step{"return device", j.returnDevice}), step{"wait for device", j.waitForDevice})
}

func (j job) interfaceSteps() []step {
	if j.mode() == v1alpha1.InterfaceMove {
		return j.eachLink("move interface", j.moveLink)
	}
	return j.eachLink("create interface", j.createChild)
}

func (j job) removeInterfaceSteps() []step {
	remove := j.eachLink("delete interface", j.deleteChild)
	if j.mode() == v1alpha1.InterfaceMove {
		remove = j.eachLink("return interface", j.returnLink)
	}
	return slices.Concat(j.eachLink("remove rules", j.removeRules), remove)
}

func (j job) restoreSteps() []step {
	var steps []step
	for _, l := range j.device.Links {
		steps = append(steps, step{"restore interface", func(ctx context.Context) error { return j.restoreLink(ctx, l.Host) }})
	}
	return steps
}
