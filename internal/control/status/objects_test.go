package status

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

func TestAPoolOfOnlyReservedAddressesSaysThatNoneIsUsable(t *testing.T) {
	reserved := speakerapi.Reserved{netip.MustParseAddr("192.0.2.255"): "the broadcast address of 192.0.2.0/24"}
	for listed, want := range map[string]string{
		"192.0.2.254-192.0.2.255": "every range is usable, except for 192.0.2.255",
		"192.0.2.255":             "no address is usable, since the pool lists only 192.0.2.255",
	} {
		pool := &berthv1.AddressPool{ObjectMeta: metav1.ObjectMeta{Name: "top"}, Spec: berthv1.AddressPoolSpec{Addresses: []string{listed}}}
		input := plan.Input{Pools: []*berthv1.AddressPool{pool}, Reserved: reserved}
		got := OfPool(plan.Build(input).Pools[0], time.Now()).Conditions[0].Message
		if !strings.HasPrefix(got, want) {
			t.Errorf("for %s: got %q, want %q", listed, got, want)
		}
	}
}
