package checkpoint_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/google/go-cmp/cmp"

	"github.com/dra-rdma/dra-driver-rdma/internal/checkpoint"
	"github.com/dra-rdma/dra-driver-rdma/internal/offer"
	"github.com/dra-rdma/dra-driver-rdma/internal/prepared"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir string) *checkpoint.Store {
	store, err := checkpoint.Open(dir)
	must(t, err)
	return store
}

func claim(uid, name string) *prepared.Claim {
	return &prepared.Claim{UID: types.UID(uid), Name: name, Allocations: []prepared.Allocation{{Offer: offer.Offer{Members: []offer.Member{{}}}}}}
}

func TestABadFileCostsOneClaim(t *testing.T) {
	for content, want := range map[string]error{
		"":                                       checkpoint.ErrDamaged,
		`{"version": 1, "data": {"uid": "ba`:     checkpoint.ErrDamaged,
		`{"version": 1, "data": {"uid": "bad"}}`: checkpoint.ErrDamaged,
		`{"version": 2, "data": 7}`:              checkpoint.ErrNewer,
	} {
		dir := t.TempDir()
		store := open(t, dir)
		must(t, store.Save(claim("good", "a")))
		must(t, os.WriteFile(filepath.Join(dir, "claims/bad.json"), []byte(content), 0o600))
		claims, err := store.Claims()
		if err != nil || len(claims.Readable) != 1 || len(claims.Unreadable) != 1 || !errors.Is(claims.Unreadable[0].Err, want) {
			t.Errorf("beside %q: %v, %v", content, claims, err)
		}
		if err := store.Save(claim("bad", "b")); errors.Is(err, checkpoint.ErrNewer) != errors.Is(want, checkpoint.ErrNewer) {
			t.Errorf("overwriting %q: %v", content, err)
		}
	}
}

func TestOneStoreSeesAnothersChanges(t *testing.T) {
	dir := t.TempDir()
	writer, reader := open(t, dir), open(t, dir)
	for _, name := range []string{"a", "b"} {
		must(t, writer.Save(claim("uid", name)))
		claims, err := reader.Claims()
		if err != nil || len(claims.Readable) != 1 || claims.Readable[0].Name != name {
			t.Errorf("got %v, %v, want %s", claims, err, name)
		}
	}
	must(t, writer.Delete("uid"))
	if _, err := reader.Claim("uid"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("after Delete: %v", err)
	}
}

// Two stores share nothing but the lock file, as two processes do.
func TestLock(t *testing.T) {
	dir := t.TempDir()
	first, second := open(t, dir), open(t, dir)
	unlock, err := first.Lock(t.Context(), "a")
	must(t, err)
	for _, store := range []*checkpoint.Store{first, second} {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		if _, err := store.Lock(ctx, "a"); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("took a held lock: %v", err)
		}
		cancel()
		unlockOther, err := store.Lock(t.Context(), "b")
		must(t, err)
		unlockOther()
	}
	unlock()
	unlock, err = second.Lock(t.Context(), "a")
	must(t, err)
	unlock()
}

func TestAUIDCannotLeaveTheDirectory(t *testing.T) {
	for _, uid := range []types.UID{"", "..", "../x", "a/b", "a\n"} {
		if checkpoint.CheckUID(uid) == nil {
			t.Errorf("%q passes", uid)
		}
	}
}

// Two stores stand for the two plugins of an upgrade.
func TestAdmissionsTakeTurns(t *testing.T) {
	dir := t.TempDir()
	first, second := open(t, dir), open(t, dir)
	must(t, first.Add(t.Context(), claim("first", "a"), func(checkpoint.Claims) error {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		err := second.Add(ctx, claim("second", "b"), func(checkpoint.Claims) error { return errors.New("it did not see the first") })
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a second admission during the first: %v", err)
		}
		return nil
	}))
}

// burst adds claims as one batch, in their order.
func burst(t *testing.T, store *checkpoint.Store, uids []string, admit func(uid string, others checkpoint.Claims) error) []error {
	unlock, err := store.Lock(t.Context(), "admission")
	must(t, err)
	errs := make([]error, len(uids))
	var all sync.WaitGroup
	for i, uid := range uids {
		before := store.Waiting()
		all.Go(func() {
			errs[i] = store.Add(t.Context(), claim(uid, "new"), func(others checkpoint.Claims) error { return admit(uid, others) })
		})
		for store.Waiting() == before {
			time.Sleep(time.Millisecond)
		}
	}
	unlock()
	all.Wait()
	return errs
}

func TestEachAdmissionOfABurstSeesThoseBeforeIt(t *testing.T) {
	errFull := errors.New("full")
	for name, c := range map[string]struct{ file, content, want string }{
		"new":        {want: "a: | b: a | refused: a b | c: a b"},
		"replacing":  {file: "a", want: "a: a | b: a | refused: a b | c: a b"},
		"unreadable": {file: "a", content: "{", want: "a: ?a | b: a | refused: a b | c: a b"},
		"beside one": {file: "x", content: "{", want: "a: ?x | b: a ?x | refused: a b ?x | c: a b ?x"},
	} {
		dir := t.TempDir()
		store := open(t, dir)
		if c.content != "" {
			must(t, os.WriteFile(filepath.Join(dir, "claims", c.file+".json"), []byte(c.content), 0o600))
		} else if c.file != "" {
			must(t, store.Save(claim(c.file, "earlier")))
		}
		var seen []string
		errs := burst(t, store, []string{"a", "b", "refused", "c"}, func(uid string, others checkpoint.Claims) error {
			view := uid + ":"
			for _, other := range others.Readable {
				view += " " + string(other.UID)
			}
			for _, other := range others.Unreadable {
				view += " ?" + string(other.UID)
			}
			seen = append(seen, view)
			if uid == "refused" {
				return errFull
			}
			return nil
		})
		refused, _ := store.Peek("refused")
		if got := strings.Join(seen, " | "); got != c.want || !slices.Equal(errs, []error{nil, nil, errFull, nil}) || refused != nil {
			t.Errorf("%s: they saw %q, want %q; errors %v; the refused one is %v", name, got, c.want, errs, refused)
		}
	}
}

func TestABurstReadsTheOthersOnce(t *testing.T) {
	dir := t.TempDir()
	store := open(t, dir)
	errs := burst(t, store, []string{"a", "b"}, func(uid string, others checkpoint.Claims) error {
		if len(others.Unreadable) > 0 {
			return errors.New("it read them again")
		}
		return os.WriteFile(filepath.Join(dir, "claims", "during-"+uid+".json"), nil, 0o600)
	})
	must(t, errors.Join(errs...))
}

func TestAnAdmissionThatWasGivenUpIsNotDecidedLater(t *testing.T) {
	store := open(t, t.TempDir())
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	unlock, err := store.Lock(t.Context(), "admission")
	must(t, err)
	err = store.Add(cancelled, claim("late", "a"), func(checkpoint.Claims) error {
		t.Error("it was decided")
		return nil
	})
	unlock()
	must(t, store.Add(t.Context(), claim("next", "b"), func(checkpoint.Claims) error { return nil }))
	if late, _ := store.Peek("late"); !errors.Is(err, context.Canceled) || late != nil {
		t.Errorf("the error is %v, and the claim %v", err, late)
	}
}

func TestAChangeIsOnDiskBeforeItCounts(t *testing.T) {
	dir := t.TempDir()
	store := open(t, dir)
	var synced []string
	store.SetSync(func(path string) error {
		_, err := store.Claim("uid")
		synced = append(synced, fmt.Sprint(strings.TrimPrefix(path, dir), " ", err == nil))
		return nil
	})
	must(t, store.Add(t.Context(), claim("uid", "a"), func(checkpoint.Claims) error { return nil }))
	must(t, store.Delete("uid"))
	must(t, store.Save(claim("uid", "a")))
	write := []string{"/claims/uid.json.tmp false", "/claims true"}
	if diff := cmp.Diff(slices.Concat(write, []string{"/claims false"}, write), synced); diff != "" {
		t.Error(diff)
	}
}

func TestANewerClaimStillHoldsItsDevices(t *testing.T) {
	dir := t.TempDir()
	store := open(t, dir)
	const newer = `{"version": 2, "data": {"uid": "uid", "name": "a", "attachment": 7, "allocations": [{"offer": {"members": [{"device": {"ID": "vf"}}]}}]}}`
	must(t, os.WriteFile(filepath.Join(dir, "claims/uid.json"), []byte(newer), 0o600))
	claims, err := store.Claims()
	held := claims.Held()
	if err != nil || len(claims.Readable) > 0 || len(held) != 1 || held[0].Members[0].Device.ID != "vf" {
		t.Errorf("got %+v, %v", claims, err)
	}
}

func TestJoinCallsOnlyTheLastToLeave(t *testing.T) {
	dir := t.TempDir()
	leaveOld, err := open(t, dir).Join(t.Context())
	must(t, err)
	leaveNew, err := open(t, dir).Join(t.Context())
	must(t, err)
	var last string
	must(t, leaveOld(func() error { last += "old"; return nil }))
	must(t, leaveNew(func() error { last += "new"; return nil }))
	if last != "new" {
		t.Errorf("got %q as the last to leave, want new", last)
	}
}
