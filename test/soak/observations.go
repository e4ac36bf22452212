//go:build linux

package main

import (
	"context"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/test/onlab"
	"github.com/berth-lb/berth/test/soak/judge"
)

// observations queues what the clients and watchers see, until reportBreaches passes it to the judge. The judge has to
// wait, because the time span in which a fault excuses failures is known only after the fault is over.
type observations struct {
	requests, lanQueries, lists atomic.Int64

	mu      sync.Mutex
	pending []func(*judge.Judge)
	answers map[netip.Addr][]string
}

func (s *observations) add(check func(*judge.Judge)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pending = append(s.pending, check)
}

func (s *observations) take() []func(*judge.Judge) {
	s.mu.Lock()
	defer s.mu.Unlock()
	pending := s.pending
	s.pending = nil
	return pending
}

// responders lists the hosts that answered the latest ARP or NDP query for an address.
func (s *observations) responders(address netip.Addr) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.answers[address]
}

// watchLAN queries the LAN twice a second for each of the pool's addresses, and records which hosts answer.
func (s *soak) watchLAN(ctx context.Context, tap *onlab.Wiretap) error {
	for sleep(ctx, 200*time.Millisecond) == nil {
		asked := judge.Span{From: time.Now()}
		tap.Reset()
		if err := tap.Query(poolAddresses()...); err != nil {
			return fmt.Errorf("asking the LAN: %w", err)
		}
		asked.To = time.Now()
		answers := map[netip.Addr][]string{}
		for _, address := range poolAddresses() {
			answers[address] = tap.Claimants(address)
		}
		s.observed.mu.Lock()
		s.observed.answers = answers
		s.observed.mu.Unlock()
		s.observed.lanQueries.Add(1)
		s.observed.add(func(j *judge.Judge) {
			for address, hosts := range answers {
				j.CheckResponders(asked, address, hosts)
			}
		})
	}
	return nil
}

// watchAddresses reads the addresses and readiness of all load balancers, claims and Gateways twice a second. It skips
// a reading when the API server does not answer.
func (s *soak) watchAddresses(ctx context.Context) {
	clients := readyClients{observed: &s.observed, limit: s.duration + time.Hour, stops: map[netip.Addr]context.CancelFunc{}}
	defer clients.stop()
	for sleep(ctx, 500*time.Millisecond) == nil {
		var (
			balancers berthv1.LoadBalancerList
			claims    berthv1.LoadBalancerClaimList
			gateways  gatewayv1.GatewayList
		)
		// Take the time before the requests, so that a slow response does not make a status appear to last longer.
		statuses := judge.Statuses{At: time.Now()}
		lease, err := s.lease(ctx)
		if err != nil || s.api.List(ctx, &balancers) != nil || s.api.List(ctx, &claims) != nil || s.api.List(ctx, &gateways) != nil {
			continue
		}
		var stored, reported []judge.AddressOwner
		for _, lb := range balancers.Items {
			stored = append(stored, judge.AddressOwner{Name: lb.Name, UID: string(lb.UID), Addresses: parseAddresses(lb.Spec.Addresses)})
		}
		addOwner := func(o ownerStatus) {
			if len(o.Addresses) > 0 {
				reported = append(reported, o.AddressOwner)
			}
		}
		for _, claim := range claims.Items {
			addOwner(claimStatus(&claim))
		}
		for _, gateway := range gateways.Items {
			addOwner(gatewayStatus(&gateway))
		}
		statuses.Ready = readyAddresses(claims.Items, gateways.Items)
		if lease.RenewTime != nil {
			statuses.LeaseRenewed = lease.RenewTime.Time
		}
		clients.follow(ctx, statuses.Ready)
		at := time.Now()
		s.observed.lists.Add(1)
		s.observed.add(func(j *judge.Judge) {
			j.CheckBalancers(at, stored)
			j.CheckOwners(at, reported)
			j.CheckStatuses(statuses)
		})
	}
}

// parseAddresses parses IP addresses. Invalid text becomes the zero address, which matches no real address.
func parseAddresses(texts []string) []netip.Addr {
	addresses := make([]netip.Addr, len(texts))
	for i, text := range texts {
		addresses[i], _ = netip.ParseAddr(text)
	}
	return addresses
}
