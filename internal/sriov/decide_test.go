package sriov

import (
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

const seed = "525400000103"

var node = Node{BootID: "boot", Policy: "policy"}

// made is a PF on which the plugin has created VFs.
func made(count, want int) PF {
	pf := PF{Address: "0000:44:00.0", Netdev: "pf0", Seed: seed, Total: 7, Want: want}
	for i := range count {
		pf.VFs = append(pf.VFs, VF{Address: fmt.Sprint("vf", i), Driver: "igbvf", Identity: hex.EncodeToString(Identity(seed, i, false))})
	}
	if count > 0 {
		pf.Record = Record{State: Created, BootID: node.BootID, Count: count, Seed: seed, Policy: node.Policy}
	}
	return pf
}

func byHand(pf *PF)   { pf.Record, pf.VFs[0].Identity = Record{}, "020000000001" }
func rebooted(pf *PF) { pf.Record.BootID, pf.VFs = "earlier", nil }
func reset(pf *PF)    { pf.VFs = nil }
func edited(pf *PF)   { pf.Record.Policy = "earlier" }
func holdsVF(pf *PF)  { pf.Claims = append(pf.Claims, Claim{"team/job", "vf1", true}) }
func sharesPF(pf *PF) { pf.Claims = append(pf.Claims, Claim{"team/job", pf.Address, false}) }
func newMAC(pf *PF)   { pf.VFs[1].Identity = "020000000001" }
func asked(pf *PF)    { pf.Asked = true }

// unseen hides the identities of the first VFs.
func unseen(count int) func(*PF) {
	return func(pf *PF) {
		for i := range count {
			pf.VFs[i].Identity = ""
		}
	}
}

func TestDecide(t *testing.T) {
	type changes = []func(*PF)
	for _, tc := range []struct {
		name       string
		have, want int
		changes    changes
		action     Action
		target     int
		says       string
	}{
		{"bare", 0, 4, nil, Create, 4, ""},
		{"as asked", 4, 4, changes{holdsVF}, Keep, 4, ""},
		{"all that the card allows", 4, 7, nil, Replace, 7, ""},
		{"entry removed", 4, 0, nil, Remove, 0, ""},
		{"too many", 4, 8, nil, Refuse, 4, "pf0 (0000:44:00.0) has 4 VFs, and the policy asks for 8: the card allows at most 7"},
		{"firmware", 0, 4, changes{func(pf *PF) { pf.Total = 0 }}, Refuse, 0, "SRIOV_EN=1 NUM_OF_VFS=4"},
		{"switchdev", 0, 4, changes{func(pf *PF) { pf.Switchdev = true }}, Refuse, 0, "eswitch set pci/0000:44:00.0 mode legacy"},
		{"uplink", 0, 4, changes{func(pf *PF) { pf.Uplink = "carries it" }}, Refuse, 0, "it carries it"},
		{"uplink since", 4, 0, changes{func(pf *PF) { pf.Uplink = "carries it" }}, Refuse, 4, "it carries it"},
		{"bond", 0, 4, changes{func(pf *PF) { pf.Bond = "bond0" }}, Refuse, 0, "a leg of the RoCE bond bond0"},
		{"down", 0, 4, changes{func(pf *PF) { pf.Down = true }}, Refuse, 0, "ip link set pf0 up"},
		{"none shows an identity", 4, 7, changes{asked, unseen(4)}, Refuse, 4, "has replaced"},
		{"one shows its identity", 4, 7, changes{asked, unseen(3)}, Replace, 7, ""},
		{"all in pods", 4, 4, changes{unseen(4)}, Keep, 4, ""},
		{"no interface", 0, 4, changes{func(pf *PF) { pf.Netdev = "" }}, Refuse, 0, "ib_ipoib"},
		{"no interface to match", 4, 0, changes{func(pf *PF) { pf.Netdev = "" }}, Keep, 4, ""},
		{"PF in a pod", 0, 4, changes{sharesPF, func(pf *PF) { pf.Netdev = "" }}, Wait, 4, "claim team/job holds the PF"},
		{"VF in a claim", 4, 7, changes{holdsVF}, Wait, 7, "waits to go from 4 to 7 VFs: claim team/job holds VF 1"},
		{"by hand", 4, 4, changes{byHand}, Refuse, 4, "someone else made"},
		{"by hand, and not asked for", 4, 0, changes{byHand}, Keep, 4, ""},
		{"nothing to know them by", 1, 2, changes{byHand, func(pf *PF) { pf.VFs[0].Identity = "" }}, Refuse, 1, "someone else made"},
		{"record lost", 4, 7, changes{func(pf *PF) { pf.Record = Record{} }}, Replace, 7, ""},
		{"PF's own MAC changed", 4, 7, changes{func(pf *PF) { pf.Seed = "other" }}, Replace, 7, ""},
		{"MAC changed", 4, 7, changes{newMAC, edited}, Refuse, 4, "changed a MAC"},
		{"MAC changed for a pod", 4, 4, changes{newMAC, holdsVF}, Keep, 4, ""},
		{"reset", 4, 4, changes{reset}, Refuse, 0, "externallyManaged"},
		{"replaced", 4, 4, changes{func(pf *PF) { pf.VFs = pf.VFs[:2] }}, Refuse, 2, "has replaced"},
		{"reset, and a new policy", 4, 4, changes{reset, edited}, Create, 4, ""},
		{"reboot", 4, 7, changes{rebooted}, Create, 7, ""},
		{"reboot under a claim", 4, 0, changes{rebooted, holdsVF}, Create, 4, ""},
		{"reboot with the PF shared", 4, 4, changes{rebooted, sharesPF}, Create, 4, ""},
		{"reboot under a refusal", 4, 8, changes{rebooted}, Create, 4, "at most 7"},
		{"reboot with SR-IOV off", 4, 4, changes{rebooted, func(pf *PF) { pf.Total = 0 }}, Refuse, 0, "SR-IOV is off"},
		{"reboot, and entry removed", 4, 0, changes{rebooted}, Keep, 0, ""},
		{"reboot, and a script was first", 4, 7, changes{func(pf *PF) { pf.Record.BootID = "earlier" }}, Refuse, 4, "someone else made"},
		{"cut short", 4, 0, changes{func(pf *PF) { pf.Record.State = Creating }}, Resume, 4, ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			pf := made(tc.have, tc.want)
			for _, change := range tc.changes {
				change(&pf)
			}
			d := Decide(pf, node)
			text := d.Problem() + d.Fix
			if d.Action != tc.action || d.Target != tc.target || !strings.Contains(text, tc.says) || (d.Fix == "") != (tc.says == "") {
				t.Errorf("got %s to %d, %q; want %s to %d, %q", d.Action, d.Target, text, tc.action, tc.target, tc.says)
			}
		})
	}
}

func TestVFsOutlastAnInvalidPolicy(t *testing.T) {
	unknown := Node{BootID: node.BootID, PolicyUnknown: true}
	pf := made(4, 0)
	if d := Decide(pf, unknown); d.Action != Keep || d.Record != pf.Record {
		t.Errorf("got %+v", d)
	}
	rebooted(&pf)
	if d := Decide(pf, unknown); d.Action != Create || d.Target != 4 {
		t.Errorf("after a reboot, got %+v", d)
	}
}

func TestAPFThatWasHandedOverGetsNoVFsAfterAReboot(t *testing.T) {
	pf := made(4, 0)
	newMAC(&pf)
	pf.Record = Decide(pf, node).Record
	rebooted(&pf)
	holdsVF(&pf)
	if d := Decide(pf, node); d.Action != Keep || d.Record != (Record{}) {
		t.Errorf("got %+v", d)
	}
}

func TestIdentitiesNeverChange(t *testing.T) {
	got := fmt.Sprint(Identity(seed, 0, false), Identity(seed, 1, false), Identity("a088c20300123456", 0, true))
	if want := "a2:70:b5:6a:83:cc 96:4f:61:ae:20:d6 36:fb:04:26:ed:65:ce:74"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestNoDecisionDestroysWhatIsUsedOrAnothers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pf := made(rapid.IntRange(2, 4).Draw(t, "have"), rapid.IntRange(0, 8).Draw(t, "want"))
		pf.Record.State = rapid.SampledFrom([]State{"", Created, Created, Creating, Removing, Missing, Reset, Removed}).Draw(t, "state")
		pf.Record.BootID = rapid.SampledFrom([]string{node.BootID, node.BootID, "earlier"}).Draw(t, "boot")
		pf.Record.Policy = rapid.SampledFrom([]string{node.Policy, "earlier"}).Draw(t, "policy")
		rapid.SampledFrom([]func(*PF){
			holdsVF, sharesPF, newMAC, byHand,
			func(pf *PF) { pf.VFs[0].Use = "is open" },
			func(pf *PF) { pf.Uplink = "carries it" },
			func(pf *PF) { pf.Switchdev = true },
			func(pf *PF) { pf.Bond = "bond0" },
			func(pf *PF) { pf.Use = "is in use" },
		}).Draw(t, "obstacle")(&pf)
		for range 3 { // Nor does any that follows from its record.
			d := Decide(pf, node)
			// Only a creation that is to be finished can end in a removal.
			harmless := d.Action == Resume && (d.Spare != "" || d.Record.State != Created)
			if !harmless && !slices.Contains([]Action{Keep, Wait, Refuse}, d.Action) {
				t.Fatalf("got %+v for %+v", d, pf)
			}
			pf.Record = d.Record
		}
	})
}
