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

// sights keeps what has been seen until the judge can be shown it, since a fault's window is known only once it is over.
type sights struct {
	requests, looks, lists atomic.Int64

	mu      sync.Mutex
	waiting []func(*judge.Judge)
	answers map[netip.Addr][]string
}

func (s *sights) add(show func(*judge.Judge)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting = append(s.waiting, show)
}

func (s *sights) take() []func(*judge.Judge) {
	s.mu.Lock()
	defer s.mu.Unlock()
	waiting := s.waiting
	s.waiting = nil
	return waiting
}

// answerers lists the hosts that answered for an address at the latest asking.
func (s *sights) answerers(address netip.Addr) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.answers[address]
}

// watchLAN asks twice a second who has each of the pool's addresses.
func (s *soak) watchLAN(ctx context.Context, wire *onlab.Wiretap) error {
	for sleep(ctx, 200*time.Millisecond) == nil {
		asked := judge.Span{From: time.Now()}
		wire.Forget()
		if err := wire.Ask(poolAddresses()...); err != nil {
			return fmt.Errorf("asking the LAN: %w", err)
		}
		asked.To = time.Now()
		answers := map[netip.Addr][]string{}
		for _, address := range poolAddresses() {
			answers[address] = wire.Heard(address)
		}
		s.sights.mu.Lock()
		s.sights.answers = answers
		s.sights.mu.Unlock()
		s.sights.looks.Add(1)
		s.sights.add(func(j *judge.Judge) {
			for address, hosts := range answers {
				j.Answers(asked, address, hosts)
			}
		})
	}
	return nil
}

// watchAddresses lists who has which address, and who is Ready, twice a second, whenever the API server answers.
func (s *soak) watchAddresses(ctx context.Context) {
	clients := readyClients{sights: &s.sights, limit: s.duration + time.Hour, stops: map[netip.Addr]context.CancelFunc{}}
	defer clients.stop()
	for sleep(ctx, 500*time.Millisecond) == nil {
		var (
			balancers berthv1.LoadBalancerList
			claims    berthv1.LoadBalancerClaimList
			gateways  gatewayv1.GatewayList
		)
		// The time is taken first, so that a slow answer makes no status seem to have lasted longer.
		statuses := judge.Statuses{At: time.Now()}
		lease, err := s.lease(ctx)
		if err != nil || s.api.List(ctx, &balancers) != nil || s.api.List(ctx, &claims) != nil || s.api.List(ctx, &gateways) != nil {
			continue
		}
		var stored, told []judge.Numbered
		for _, lb := range balancers.Items {
			stored = append(stored, judge.Numbered{Name: lb.Name, UID: string(lb.UID), Addresses: parseAddresses(lb.Spec.Addresses)})
		}
		tell := func(o owner) {
			if len(o.Addresses) > 0 {
				told = append(told, o.Numbered)
			}
		}
		for _, claim := range claims.Items {
			tell(claimAsOwner(&claim))
		}
		for _, gateway := range gateways.Items {
			tell(gatewayAsOwner(&gateway))
		}
		statuses.Ready = readyAddresses(claims.Items, gateways.Items)
		if lease.RenewTime != nil {
			statuses.LeaseRenewed = lease.RenewTime.Time
		}
		clients.follow(ctx, statuses.Ready)
		at := time.Now()
		s.sights.lists.Add(1)
		s.sights.add(func(j *judge.Judge) {
			j.Balancers(at, stored)
			j.Owners(at, told)
			j.Statuses(statuses)
		})
	}
}

// parseAddresses gives the zero address for text that is none, which then matches no other.
func parseAddresses(texts []string) []netip.Addr {
	addresses := make([]netip.Addr, len(texts))
	for i, text := range texts {
		addresses[i], _ = netip.ParseAddr(text)
	}
	return addresses
}
