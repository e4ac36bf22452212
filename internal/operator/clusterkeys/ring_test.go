package clusterkeys

import (
	"bytes"
	"crypto/sha256"
	"reflect"
	"slices"
	"testing"

	"github.com/berth-lb/berth/internal/feed"
)

func must[T any](t *testing.T, get func() (T, error)) T {
	t.Helper()
	value, err := get()
	if err != nil {
		t.Fatal(err)
	}
	return value
}

func TestTheSecretOfTheFirstReleaseIsReadUnchanged(t *testing.T) {
	certificate, key, err := feed.NewCertificate()
	if err != nil {
		t.Fatal(err)
	}
	stored := map[string][]byte{"tls.crt": certificate, "tls.key": key, "heartbeat-key": []byte("beat"), "cluster-id": []byte("id")}
	ring := must(t, func() (Ring, error) { return Parse(stored) })
	if !reflect.DeepEqual(ring.Data(), stored) || !bytes.Equal(ring.Certificates(), certificate) {
		t.Error("the Secret or the ConfigMap would be written again")
	}
	if cluster := ring.Cluster(); cluster.ID != "id" || string(cluster.Key) != "beat" || cluster.OtherKey != nil {
		t.Errorf("the speakers get %+v", cluster)
	}
	if want := sha256.Sum256(append([]byte("replica token\n"), key...)); !bytes.Equal(ring.InUse.ReplicaToken(), want[:]) {
		t.Error("an operator of the first release would refuse the replica token")
	}
}

func TestEachStageAcceptsWhatItsNeighboursUse(t *testing.T) {
	accepts := func(ring Ring, set Set) bool {
		return slices.ContainsFunc(ring.Accepted(), func(each Set) bool { return reflect.DeepEqual(each, set) })
	}
	first := must(t, New)
	ring := first
	for _, stage := range []Stage{Trust, Use, Drop, Idle} {
		data := must(t, ring.Advance).Data()
		next := must(t, func() (Ring, error) { return Parse(data) })
		if next.Stage != stage || next.ClusterID != first.ClusterID || !accepts(next, ring.InUse) || !accepts(ring, next.InUse) {
			t.Fatalf("stage %q does not follow safely on %q", next.Stage, ring.Stage)
		}
		if stage != Idle && next.Fingerprints() == ring.Fingerprints() {
			t.Errorf("a pod's report would not tell stage %q from %q", stage, ring.Stage)
		}
		if stage == Use && !bytes.Equal(next.Certificates(), ring.Certificates()) {
			t.Error("pods would wait for their kubelets at stage use")
		}
		ring = next
	}
	for entry, value := range ring.Data() {
		if entry != entryClusterID && (first.Data()[entry] == nil || bytes.Equal(value, first.Data()[entry])) {
			t.Errorf("entry %s is left over", entry)
		}
	}
}

func TestADamagedSecretIsRefused(t *testing.T) {
	whole := must(t, must(t, New).Advance)
	for entry := range whole.Data() {
		data := whole.Data()
		data[entry] = nil
		if entry == entryStage {
			data[entry] = []byte("later")
		}
		if _, err := Parse(data); err == nil {
			t.Errorf("damage to %s went unnoticed", entry)
		}
	}
}
