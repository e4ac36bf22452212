package operator

import (
	"encoding/json"
	"errors"
	"os"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The operator treats an unreadable ledger as empty, so only this test would notice an incompatible change of format.
// The file is what the operator of 0.1.0 stored during TestUpgradeFromTheLastRelease.
func TestALedgerOfTheLastReleaseOpensWhole(t *testing.T) {
	t.Parallel()
	stored, err := os.ReadFile("testdata/ledger-0.1.0.json")
	if err != nil {
		t.Fatal(err)
	}
	ledger := readLedger([]*corev1.ConfigMap{{
		ObjectMeta: metav1.ObjectMeta{Name: "berth-addresses"},
		Data:       map[string]string{"ledger.v1.json": string(stored)},
	}})
	written, err := json.Marshal(ledger.entries)
	var before, after map[string]map[string]string
	err = errors.Join(err, json.Unmarshal(stored, &before), json.Unmarshal(written, &after))
	if err != nil {
		t.Fatal(err)
	}
	if !reflect.DeepEqual(before, after) {
		t.Errorf("the release stored\n%s\nand this operator would store\n%s", stored, written)
	}
}
