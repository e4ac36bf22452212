package resolve

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-lb/berth/internal/control/nodes"
)

// keepalived often adds its address with the subnet's mask. A claim must get that address, so that its proxies run before the cut-over.
func TestTheAddressThatKeepalivedHasOnANodeIsNotReserved(t *testing.T) {
	record := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: nodes.ConfigMapName}, Data: map[string]string{
		"node1": `{"reporting": true, "interfaces": [{"name": "eth0", "prefixes": ["192.0.2.7/24", "192.0.2.50/24"]}],
			"routes": [{"to": "0.0.0.0/0", "via": "192.0.2.1"}]}`,
	}}
	reserved := networks{}.update([]*corev1.ConfigMap{record}).reserved
	got := fmt.Sprint(slices.SortedFunc(maps.Keys(reserved), netip.Addr.Compare))
	if want := "[192.0.2.0 192.0.2.1 192.0.2.255]"; got != want {
		t.Errorf("%s are reserved, want %s", got, want)
	}
}
