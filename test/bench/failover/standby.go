//go:build linux

package main

import (
	"context"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"time"

	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/test/bench/rig"
)

// settling is a wait for what cannot be observed: the speaker's next check of its proxy and of kube-proxy.
const settling = 2 * time.Second

// prepare starts keepalived on a node that has booted, and waits until the node could serve every address.
func (b *bench) prepare(ctx context.Context, n node, booted time.Time) error {
	var proxyIPs []netip.Addr
	err := rig.Await(ctx, "the speaker and the proxy of "+n.String(), func() error {
		if _, err := b.readyPod(ctx, n, speakerLabels(), booted); err != nil {
			return err
		}
		proxy, err := b.readyPod(ctx, n, proxyLabels(measuredClaim), booted)
		proxyIPs = children.IPs(&proxy)
		return err
	})
	if err != nil {
		return err
	}
	if err := b.startKeepalived(ctx, n); err != nil {
		return err
	}
	berth, keepalived := b.addresses()
	err = rig.Await(ctx, n.String()+" to stand by", func() error {
		if err := b.checkKeepalivedRuns(n); err != nil {
			return err
		}
		return checkRules(ctx, n, slices.Concat(berth, keepalived, proxyIPs))
	})
	if err != nil {
		return err
	}
	return rig.Sleep(ctx, settling)
}

// checkRules passes if kube-proxy, in either mode, has rules on the node that name each of the addresses.
func checkRules(ctx context.Context, n node, addresses []netip.Addr) error {
	rules, err := rig.Output(ctx, "nsenter", "--net=/run/netns/lab-"+n.String(),
		"sh", "-ec", "iptables-save; ip6tables-save; nft list ruleset")
	if err != nil {
		return err
	}
	named := regexp.MustCompile(`\d+(\.\d+){3}|[0-9a-f]*:[0-9a-f]*:[0-9a-f:]+`).FindAllString(rules, -1)
	for _, address := range addresses {
		if !slices.Contains(named, address.String()) {
			return fmt.Errorf("it has no rule for %s", address)
		}
	}
	return nil
}
