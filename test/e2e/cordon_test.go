//go:build e2e && verify

package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/test/echo/reply"
	"github.com/berth-lb/berth/test/traffic"
)

// It is not parallel, since a cordon would move other tests' pods.
func TestACordonCutsNothingAndADrainHandsOver(t *testing.T) {
	c := withBerth(t)
	m := c.newTeam("cordon", "edit")
	m.deployEcho("app", 1)
	m.create(&corev1.Service{ObjectMeta: m.named("db"), Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeLoadBalancer, LoadBalancerClass: new(berthv1.ServiceClass), Selector: map[string]string{"app": "app"},
		Ports: []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromInt(reply.FirstPort)}},
	}})
	awaitHolderOtherThan := func(node string) (holder berthv1.Holder) {
		eventually(t, "a holder", func() error {
			var balancer berthv1.LoadBalancer
			err := c.Get(t.Context(), client.ObjectKey{Name: "service." + m.namespace + ".db"}, &balancer)
			if err != nil || len(balancer.Status.Holders) == 0 || balancer.Status.Holders[0].Node == node {
				return errors.Join(err, fmt.Errorf("the holders are %+v", balancer.Status.Holders))
			}
			holder = balancer.Status.Holders[0]
			return nil
		})
		return holder
	}
	first := awaitHolderOtherThan("")
	address := netip.MustParseAddr(first.Address)
	m.deployEchoOn("bystander", first.Node)
	awaitReply(t, address, askTCP)

	session := traffic.Start(t.Context(), traffic.Options{
		To: netip.AddrPortFrom(address, 80), URL: "http://any.test/?delay=4s", Every: time.Hour, Timeout: patience,
	})
	t.Cleanup(func() { c.kubectl("uncordon", first.Node) })
	c.kubectl("cordon", first.Node)
	must(t, session.Stop().Err())
	holder := awaitHolderOtherThan("")
	if holder.Node != first.Node {
		t.Errorf("the cordon moved the address from %s to %s", first.Node, holder.Node)
	}

	c.kubectl("drain", first.Node, "--pod-selector", "app=bystander")
	awaitHolderOtherThan(first.Node)
	awaitReply(t, address, askTCP)
}
