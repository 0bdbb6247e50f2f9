package sriov

import (
	"fmt"
	"slices"
)

// obstacle is why a PF stays as it is, and what to do about that. The zero value is none.
type obstacle struct{ reason, fix string }

const leaveOut = "leave the PF out of spec.virtualFunctions"

// offLimits says why the number of a PF's VFs is not the plugin's to change at all.
func offLimits(pf PF, count int) obstacle {
	switch {
	case pf.Uplink != "":
		return obstacle{"it " + pf.Uplink + ", and a change of VFs can interrupt its link",
			"Set its VFs up at boot, before the node joins the cluster, and " + leaveOut + "."}
	case pf.Total == 0:
		return obstacle{"SR-IOV is off in its firmware, or the card has none",
			"Turn SR-IOV on in the BIOS and in the card (on ConnectX: `mstconfig -d " + pf.Address + " set SRIOV_EN=1 NUM_OF_VFS=" +
				fmt.Sprint(count) + "`) and reboot, or " + leaveOut + "."}
	case pf.Switchdev:
		return obstacle{"it is in switchdev mode, where VFs carry nothing until a switch has their representors",
			"Run `devlink dev eswitch set pci/" + pf.Address + " mode legacy`, or let what manages that switch create the VFs and " + leaveOut + "."}
	case pf.Bond != "":
		return obstacle{"it is a leg of the RoCE bond " + pf.Bond + ", whose RDMA device a change of VFs can destroy",
			"Take it out of the bond, or " + leaveOut + ". A bond with VFs (VF LAG) needs switchdev mode, and something that manages that switch."}
	}
	return obstacle{}
}

// obstacleTo says why a PF cannot be given this many VFs, however idle it is.
func obstacleTo(pf PF, count int) obstacle {
	limit := offLimits(pf, count)
	switch {
	case limit.reason != "":
		return limit
	case count > pf.Total:
		return obstacle{fmt.Sprintf("the card allows at most %d (sriov_totalvfs)", pf.Total),
			fmt.Sprintf("Lower the count to %d, or raise the limit in the card's firmware (on ConnectX: NUM_OF_VFS) and reboot.", pf.Total)}
	case pf.Down:
		return obstacle{"its interface is set down, and some drivers then ignore a change of VFs",
			"Run `ip link set " + pf.Netdev + " up`, and have the host do so at boot. The plugin then goes on by itself."}
	case pf.Failures[count] != "":
		return failed(pf.Failures[count])
	case pf.Netdev == "" && !pf.claimed(pf.Address):
		return obstacle{"the host has no interface of it, through which VFs get their MAC or GUID",
			"Load the NIC's driver and, on InfiniBand, ib_ipoib. If the interface is in another network namespace, bring it back."}
	}
	return obstacle{}
}

func failed(failure string) obstacle {
	return obstacle{"the change failed: " + failure,
		"See dmesg on the host. If it lacks MMIO space or bus numbers, lower the count, or turn on SR-IOV and decoding above 4G in the BIOS. " +
			"After three tries, the plugin waits until the policy changes or it restarts."}
}

func foreign(pf PF) obstacle {
	return obstacle{"someone else made its VFs, so they are offered as they are and never changed",
		"To keep them, " + leaveOut + ". To hand the PF over, stop whatever makes them and, when they are idle, run " + removeByHand(pf) + "."}
}

func interfered(pf PF) obstacle {
	const stop = "Stop whatever else manages the PF: with sriov-network-operator, leave the PF out of its policies or set externallyManaged. "
	if len(pf.VFs) == 0 {
		return obstacle{"something else has removed the VFs that the plugin made, as a reload of the PF's driver also does",
			stop + "Then change anything in the RDMAPolicy's spec, or reboot, and the plugin creates them again."}
	}
	return obstacle{"something else has replaced the VFs that the plugin made, or changed a MAC or GUID, so they are never changed again",
		stop + "Then run " + removeByHand(pf) + " when they are idle, and change anything in the RDMAPolicy's spec."}
}

func removeByHand(pf PF) string {
	return "`echo 0 >/sys/bus/pci/devices/" + pf.Address + "/sriov_numvfs`"
}

// unbound is for VFs that are there, but cannot be offered.
func unbound(pf PF) obstacle {
	index := slices.IndexFunc(pf.VFs, func(vf VF) bool { return vf.Driver == "" })
	if index < 0 {
		return obstacle{}
	}
	address := pf.VFs[index].Address
	return obstacle{fmt.Sprintf("no driver has taken VF %d (%s)", index, address),
		"Load the VFs' driver, and see dmesg on the host. `echo " + address + " >/sys/bus/pci/drivers_probe` tries again."}
}
