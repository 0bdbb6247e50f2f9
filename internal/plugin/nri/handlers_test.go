package nri

import (
	"errors"
	"testing"

	"github.com/containerd/nri/pkg/api"

	"github.com/dra-rdma/dra-driver-rdma/internal/guard"
	"github.com/dra-rdma/dra-driver-rdma/internal/inject"
)

func TestAdjustAddsMemlockOnlyWhereNeeded(t *testing.T) {
	for name, tc := range map[string]struct {
		setup        inject.Setup
		leaveMemlock bool
		want         int
	}{
		"by default":                {want: 1},
		"left to the runtime":       {leaveMemlock: true},
		"the rule's limit, even so": {setup: inject.Setup{Memlock: new(int64(4096))}, leaveMemlock: true, want: 1},
	} {
		got, err := adjust(&api.Container{}, tc.setup, tc.leaveMemlock)
		if len(got.GetRlimits()) != tc.want || got.GetAnnotations()[guard.NRIAnnotation] == "" || err != nil {
			t.Errorf("%s: got %v and error %v, want %d rlimits and the annotation", name, got, err, tc.want)
		}
	}
}

func TestAdjustRefusesAContainerWithoutSafeVariables(t *testing.T) {
	if _, err := adjust(&api.Container{}, inject.Setup{Err: inject.ErrAddressUnknown}, false); !errors.Is(err, inject.ErrAddressUnknown) {
		t.Errorf("got %v, want %v", err, inject.ErrAddressUnknown)
	}
}
