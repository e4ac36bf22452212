package operator_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/nodes"
	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed"
	"github.com/berth-lb/berth/internal/feed/mount"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/operator"
)

// outage simulates an outage of the API server for one operator. A watch that began before the outage never delivers another event.
type outage struct {
	cuts atomic.Int32
	on   atomic.Bool
}

func (o *outage) begin() {
	o.on.Store(true)
	o.cuts.Add(1)
}

func (o *outage) roundTrip(request *http.Request, next http.RoundTripper) (*http.Response, error) {
	before := o.cuts.Load()
	if o.on.Load() {
		return nil, errors.New("no route to host")
	}
	response, err := next.RoundTrip(request)
	if err == nil && request.URL.Query().Has("watch") {
		response.Body = stallingBody{response.Body, request.Context().Done(), func() bool { return o.cuts.Load() != before }}
	}
	return response, err
}

type stallingBody struct {
	io.ReadCloser
	abandoned <-chan struct{}
	stalled   func() bool
}

func (b stallingBody) Read(buffer []byte) (int, error) {
	size, err := b.ReadCloser.Read(buffer)
	if b.stalled() {
		<-b.abandoned
		return 0, context.Canceled
	}
	return size, err
}

func TestAnAddressIsOfferedToTheRightNodesAcrossAnAPIOutage(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	node := func(name, labels string) {
		c.apply(t, "apiVersion: v1\nkind: Node\nmetadata: {name: %s, labels: {%s}}", name, labels)
	}
	node("node1", "role: edge")
	node("node2", "role: edge")
	node("node3", "role: work")
	node("node4", "role: edge, "+corev1.LabelNodeExcludeBalancers+`: ""`)
	var link outage
	only := c.startOperator(t, operator.Options{Name: "only", Lead: alwaysLead, ClusterID: "north"}, link.roundTrip)
	c.apply(t, `
kind: AddressPool
metadata: {name: edge}
spec: {addresses: [192.0.2.1], nodeSelector: {matchLabels: {role: edge}}}
---
apiVersion: v1
kind: Service
metadata: {namespace: default, name: dns}
spec: {type: LoadBalancer, loadBalancerClass: berth.dev/berth, ports: [{port: 53}]}`)
	source := c.sourceFor(t, c.runPod(t, "speaker", "berth-speaker", "192.0.2.111", nil), mount.Audience, only.feedAddress)
	speaker := startReceiver(t, source)
	speaker.awaitText(t, "192.0.2.1")
	awaitOffer := func(want ...string) {
		t.Helper()
		eventually(t, func() error {
			config, err := feed.DecodeConfig(speaker.document.Load())
			must(t, err)
			if config.ID != "north" {
				t.Fatalf("the cluster's ID is %q, not the one that was set", config.ID)
			}
			if got := config.Addresses[netip.MustParseAddr("192.0.2.1")].Nodes; !slices.Equal(got, want) {
				return fmt.Errorf("the address is offered to %v, want %v", got, want)
			}
			return nil
		})
	}
	cordon := func(name string) {
		c.patch(t, await[corev1.Node](t, c, "", name, nil), `{"spec":{"unschedulable":true}}`)
	}

	awaitOffer("node1", "node2")
	cordon("node1")
	awaitOffer("node2")
	// A cordoned node is better than none, when no node holds the address.
	cordon("node2")
	awaitOffer("node1", "node2")

	link.begin()
	node("node3", "role: edge")
	eventually(t, func() error {
		late := feed.NewReceiver(feed.ReceiverOptions{Source: source, Apply: func(*feed.Edition) error { return nil }})
		if err := late.RunOnce(t.Context()); err == nil || !strings.Contains(err.Error(), "no current view of the cluster") {
			return fmt.Errorf("an operator that has lost the API server gave %w", err)
		}
		return nil
	})
	// The old watches deliver nothing, so the operator can learn of node3's new label only from a fresh list.
	link.on.Store(false)
	awaitOffer("node3")
}

func TestARestartedLeaderGivesOutNoReleasedAddressUntilTheSpeakersReport(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.apply(t, "apiVersion: v1\nkind: Node\nmetadata: {name: node1}")
	first := c.startOperator(t, operator.Options{Name: "first", Lead: alwaysLead}, nil)
	c.addTeam(t, "shop", "192.0.2.1-192.0.2.2")
	c.applyClaim(t, "shop", "old", "{addresses: [192.0.2.1]}")
	old := c.awaitReason(t, "shop", "old", provisioned)
	pod := c.runPod(t, "speaker", "berth-speaker", "192.0.2.111", nil)
	report := func(to replica, addresses map[netip.Addr]speakerapi.AddressState) {
		speaker := startReceiver(t, c.sourceFor(t, pod, mount.Audience, to.feedAddress))
		speaker.ReportSpeaker(speakerapi.Report{Addresses: addresses})
		speaker.ReportHost(speakerapi.Host{})
	}
	report(first, map[netip.Addr]speakerapi.AddressState{netip.MustParseAddr("192.0.2.1"): {Holding: true, Term: 1}})
	await(t, c, berthSystem, nodes.ConfigMapName, func(stored *corev1.ConfigMap) bool {
		return nodes.Read([]*corev1.ConfigMap{stored})["node1"].Reporting
	})
	must(t, c.Delete(t.Context(), old))
	awaitGone[berthv1.LoadBalancer](t, c, "", old.Status.LoadBalancerName)
	c.applyClaim(t, "shop", "next", "{addresses: [192.0.2.1]}")
	c.awaitReason(t, "shop", "next", plan.ReasonAddressLingering)

	first.stop()
	c.applyClaim(t, "shop", "fresh", "{}")
	second := c.startOperator(t, operator.Options{Name: "second", Lead: alwaysLead, ReportGrace: time.Hour}, nil)
	// The reconcile that gives this claim its address has already stored the ledger.
	await(t, c, "shop", "fresh", func(claim *berthv1.LoadBalancerClaim) bool { return len(claim.Status.Addresses) > 0 })
	for _, stored := range await[corev1.ConfigMap](t, c, berthSystem, "berth-addresses", nil).Data {
		if !strings.Contains(stored, "shop.fresh") || strings.Contains(stored, "shop.next") {
			t.Fatalf("before its last holder has reported, the ledger is %s", stored)
		}
	}
	report(second, nil)
	await(t, c, "shop", "next", func(claim *berthv1.LoadBalancerClaim) bool { return len(claim.Status.Addresses) > 0 })
}
