//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/test/echo/reply"
)

func TestServicesOfTypeLoadBalancer(t *testing.T) {
	t.Parallel()
	c := withBerth(t)
	m := c.newTeam("services", "edit")
	m.deployEcho("app", 1)
	pool := &berthv1.AddressPool{ObjectMeta: metav1.ObjectMeta{Name: m.namespace}, Spec: berthv1.AddressPoolSpec{
		Addresses:         []string{"198.18.0.230-198.18.0.249", "fd18::5:0/112"},
		KeepReleasedFor:   "0s", // Another test's pool has these addresses too.
		NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: m.namespace}},
		AutoAssign:        new(false),
	}}
	must(t, c.Create(t.Context(), pool))
	c.deleteAtEnd(pool)
	service := func(name string, protocol corev1.Protocol, change func(*corev1.Service)) *corev1.Service {
		made := &corev1.Service{ObjectMeta: m.named(name), Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeLoadBalancer, LoadBalancerClass: new(berthv1.ServiceClass), Selector: map[string]string{"app": "app"},
			Ports: []corev1.ServicePort{{Protocol: protocol, Port: 80, TargetPort: intstr.FromInt(reply.FirstPort)}},
		}}
		made.Annotations = map[string]string{"metallb.universe.tf/address-pool": pool.Name}
		change(made)
		m.create(made)
		return made
	}
	localShared := func(s *corev1.Service) {
		s.Spec.ExternalTrafficPolicy, s.Spec.IPFamilyPolicy = corev1.ServiceExternalTrafficPolicyLocal, new(corev1.IPFamilyPolicyRequireDualStack)
		s.Annotations["metallb.io/allow-shared-ip"], s.Annotations["metallb.io/loadBalancerIPs"] = "key", "198.18.0.240, fd18::5:40"
	}
	tcp, udp := service("tcp", corev1.ProtocolTCP, localShared), service("udp", corev1.ProtocolUDP, localShared)
	clusterWide := service("cluster", corev1.ProtocolTCP, func(s *corev1.Service) {
		s.Spec.LoadBalancerIP, s.Spec.LoadBalancerSourceRanges = "198.18.0.241", []string{clientAddress + "/32"}
	})
	clusterUDP := service("cluster-udp", corev1.ProtocolUDP, func(*corev1.Service) {})
	old := service("old", corev1.ProtocolTCP, func(s *corev1.Service) { s.Spec.LoadBalancerClass = nil })
	oldStatus := []byte(`{"status":{"loadBalancer":{"ingress":[{"ip":"198.18.0.245"}]}}}`)
	must(t, c.Status().Patch(t.Context(), old, client.RawPatch(types.MergePatchType, oldStatus)))

	shared := m.awaitService(tcp, "198.18.0.240", "fd18::5:40")
	m.awaitService(udp, "198.18.0.240", "fd18::5:40")
	for i, source := range []string{clientAddress, "fd18::1"} {
		for _, ask := range []func(netip.Addr) (reply.Reply, error){askTCP, askUDP} {
			if peer := awaitReply(t, shared[i], ask).Peer.Addr().Unmap(); peer.String() != source {
				t.Errorf("with policy Local, the pod saw %s in place of the client's %s", peer, source)
			}
		}
	}
	must(t, m.Delete(t.Context(), tcp))
	eventually(t, "the sharer to inherit the address", func() error {
		return c.Get(t.Context(), client.ObjectKey{Name: "service." + m.namespace + ".udp"}, &berthv1.LoadBalancer{})
	})
	awaitReply(t, shared[0], askUDP)
	awaitReply(t, m.awaitService(clusterUDP, "198.18.0.230")[0], askUDP)

	guarded := m.awaitService(clusterWide, "198.18.0.241")[0]
	awaitReply(t, guarded, askTCP)
	m.edit(clusterWide, func() { clusterWide.Spec.LoadBalancerSourceRanges = []string{"198.18.0.99/32"} })
	eventually(t, "the client to be shut out", func() error {
		conn, err := net.DialTimeout("tcp", netip.AddrPortFrom(guarded, 80).String(), 3*time.Second)
		if err == nil {
			return fmt.Errorf("it can still connect (closing: %w)", conn.Close())
		}
		return nil
	})
	if whoHas(t, guarded) == nil {
		t.Errorf("%s is silent, so it is not the source range that shuts the client out", guarded)
	}

	adopted := netip.MustParseAddr("198.18.0.245")
	if mac := whoHas(t, adopted); mac != nil {
		t.Errorf("%s answers for another controller's Service", mac)
	}
	const oldSpeaker = "02:f0:00:00:00:02"
	c.plugInMachine("metallb", oldSpeaker, []netip.Addr{adopted})
	wire := tap(t, "client")
	must(t, c.Patch(t.Context(), pool, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"defaultForServices":true}}`))))
	eventually(t, "the Service to name the old speaker", func() error {
		m.refresh(old)
		ready := meta.FindStatusCondition(old.Status.Conditions, berthv1.ConditionServiceReady)
		if ready == nil || ready.Reason != "AddressAnsweredByOther" || !strings.Contains(ready.Message, oldSpeaker) {
			return fmt.Errorf("its status is %+v", old.Status)
		}
		return nil
	})
	must(t, wire.Query(adopted))
	if heard := wire.Claimants(adopted); !slices.Equal(heard, []string{oldSpeaker}) {
		t.Errorf("%v claimed %s, want only the old speaker %s", heard, adopted, oldSpeaker)
	}
	c.setCable("metallb", "down")
	awaitReply(t, m.awaitService(old, adopted.String())[0], askTCP)
	must(t, m.Delete(t.Context(), old))
	awaitNoResponder(t, adopted)
}

// awaitService waits for a Service to be ready with these addresses.
func (m *team) awaitService(service *corev1.Service, want ...string) (addresses []netip.Addr) {
	m.t.Helper()
	eventually(m.t, "Service "+service.Name+" to be ready", func() error {
		m.refresh(service)
		addresses = nil
		for _, entry := range service.Status.LoadBalancer.Ingress {
			addresses = append(addresses, netip.MustParseAddr(entry.IP))
		}
		if fmt.Sprint(addresses) != fmt.Sprint(want) || !meta.IsStatusConditionTrue(service.Status.Conditions, berthv1.ConditionServiceReady) {
			return fmt.Errorf("its status is %+v, want %v", service.Status, want)
		}
		return nil
	})
	return addresses
}

func awaitReply(t *testing.T, address netip.Addr, ask func(netip.Addr) (reply.Reply, error)) (got reply.Reply) {
	t.Helper()
	eventually(t, "an answer from "+address.String(), func() (err error) {
		got, err = ask(address)
		return err
	})
	return got
}

func askTCP(address netip.Addr) (reply.Reply, error) { return get(address, "http://any.test/").echo() }

func askUDP(address netip.Addr) (got reply.Reply, err error) {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(address, 80)))
	if err != nil {
		return got, err
	}
	defer conn.Close()
	err = conn.SetDeadline(time.Now().Add(time.Second))
	if err == nil {
		_, err = conn.Write([]byte("hello"))
	}
	if err == nil {
		err = json.NewDecoder(conn).Decode(&got)
	}
	return got, err
}
