//go:build linux

package main

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/test/echo/reply"
	"github.com/berth-lb/berth/test/soak/judge"
	"github.com/berth-lb/berth/test/soak/schedule"
	"github.com/berth-lb/berth/test/traffic"
)

// site is a claim or a Gateway that exists. It has addresses and clients once it has been Ready.
type site struct {
	schedule.Site
	addresses []netip.Addr
	clients   []*traffic.Run

	mu    sync.Mutex
	shown map[schedule.Action]string
}

// owner is what a claim's status and a Gateway's have in common.
type owner struct {
	judge.Numbered
	conditions             []metav1.Condition
	ready, highlyAvailable bool
}

func claimAsOwner(claim *berthv1.LoadBalancerClaim) owner {
	conditions, current := claim.Status.Conditions, claim.Status.ObservedGeneration == claim.Generation
	return owner{
		Numbered:        judge.Numbered{Name: "claim " + claim.Namespace + "/" + claim.Name, UID: string(claim.UID), Addresses: parseAddresses(claim.Status.Addresses)},
		conditions:      conditions,
		ready:           current && meta.IsStatusConditionTrue(conditions, berthv1.ConditionReady),
		highlyAvailable: meta.IsStatusConditionTrue(conditions, berthv1.ConditionHighlyAvailable) && !meta.IsStatusConditionTrue(conditions, berthv1.ConditionReconciling),
	}
}

func gatewayAsOwner(gateway *gatewayv1.Gateway) owner {
	var addresses []string
	for _, address := range gateway.Status.Addresses {
		addresses = append(addresses, address.Value)
	}
	conditions := gateway.Status.Conditions
	return owner{
		Numbered:        judge.Numbered{Name: "Gateway " + gateway.Namespace + "/" + gateway.Name, UID: string(gateway.UID), Addresses: parseAddresses(addresses)},
		conditions:      conditions,
		ready:           meta.IsStatusConditionTrue(conditions, string(gatewayv1.GatewayConditionProgrammed)),
		highlyAvailable: meta.IsStatusConditionTrue(conditions, berthv1.Group+"/"+berthv1.ConditionHighlyAvailable),
	}
}

func (s *soak) owner(ctx context.Context, of schedule.Site) (owner, error) {
	key := client.ObjectKey{Namespace: of.Tenant, Name: of.Name}
	if of.Gateway {
		var gateway gatewayv1.Gateway
		err := s.api.Get(ctx, key, &gateway)
		return gatewayAsOwner(&gateway), err
	}
	var claim berthv1.LoadBalancerClaim
	err := s.api.Get(ctx, key, &claim)
	return claimAsOwner(&claim), err
}

// add writes the route first, so that the first request after Ready must find it.
func (s *soak) add(ctx context.Context, name schedule.Site) error {
	s.sites[name] = &site{Site: name, shown: map[schedule.Action]string{}}
	secret := s.secrets[name.Tenant]
	return s.apply(ctx, steadyManifest(name, secret), ownerManifest(name, schedule.Initial(schedule.Roll), secret))
}

func (s *soak) remove(ctx context.Context, name schedule.Site) error {
	s.retire(s.sites[name])
	delete(s.sites, name)
	manifests := []string{ownerManifest(name, "", ""), routeManifest(name, steadyHost, "", 0), routeManifest(name, changingHost, "", 0)}
	if !name.Gateway {
		manifests = append(append(manifests, badRuleManifest(name)), intruderManifests(name, netip.Addr{})...)
	}
	return s.delete(ctx, manifests...)
}

func (s *soak) retire(site *site) {
	for _, clients := range site.clients {
		clients.Stop()
	}
	for _, address := range site.addresses {
		s.sights.add(func(j *judge.Judge) { j.Retired(address) })
	}
}

func (s *soak) stopTraffic() {
	for _, site := range s.sites {
		s.retire(site)
	}
}

// startTraffic sends to each new site from the moment that it is Ready, and waits for them all.
func (s *soak) startTraffic(ctx context.Context) error {
	return await(ctx, recovery, 25*time.Millisecond, func() (waiting error) {
		for _, site := range s.sites {
			if site.addresses != nil {
				continue
			}
			o, err := s.owner(ctx, site.Site)
			if err != nil {
				return err
			}
			if !o.ready {
				waiting = fmt.Errorf("%s is not ready: %+v", o.Name, o.conditions)
				continue
			}
			if len(o.Addresses) == 0 || slices.ContainsFunc(o.Addresses, func(a netip.Addr) bool { return !slices.Contains(poolAddresses(), a) }) {
				waiting = fmt.Errorf("%s is ready with the addresses %v, and its pool has %v", o.Name, o.Addresses, poolAddresses())
				continue
			}
			site.addresses = o.Addresses
			for _, address := range site.addresses {
				now := time.Now()
				s.sights.add(func(j *judge.Judge) { j.Serving(address, now) })
				s.probe(ctx, site, address)
			}
			s.step("%s is ready at %v", site, site.addresses)
		}
		return waiting
	})
}

// probe starts an address's clients. Those of the steady host POST, so that no failure is hidden by a retry.
func (s *soak) probe(ctx context.Context, site *site, address netip.Addr) {
	plain, secure := netip.AddrPortFrom(address, 80), netip.AddrPortFrom(address, 443)
	// The judge checks whose certificate it is, and which.
	anyCertificate := &tls.Config{InsecureSkipVerify: true}
	probes := map[schedule.Action]traffic.Options{
		schedule.Endpoints:   {To: plain, URL: "http://" + steadyHost + domain, Body: "order", KeepAlive: 1, Every: 100 * time.Millisecond},
		schedule.Certificate: {To: secure, URL: "https://" + steadyHost + domain, Body: "order", KeepAlive: 1, Every: 500 * time.Millisecond, TLS: anyCertificate},
		schedule.Route:       {To: plain, URL: "http://" + changingHost + domain, Every: 250 * time.Millisecond},
		schedule.BadRule:     {To: plain, URL: "http://" + guardedHost + domain, Every: 500 * time.Millisecond},
	}
	for action, options := range probes {
		options.Timeout, options.Limit = judge.RequestTimeout, s.duration+time.Hour
		if site.Provider != "" {
			// Only the builtin provider promises to keep its connections through a change.
			options.KeepAlive = 0
		}
		options.Observe = func(exchange traffic.Exchange) {
			request := describe(exchange)
			request.Site, request.Address, request.Probes = site.Site, address, action
			if value, ok := request.Shows(); ok && value != "" {
				site.mu.Lock()
				site.shown[action] = value
				site.mu.Unlock()
			}
			s.sights.requests.Add(1)
			s.sights.add(func(j *judge.Judge) { j.Request(request) })
		}
		site.clients = append(site.clients, traffic.Start(ctx, options))
	}
}

// shows is the value in the latest answer to a probe.
func (s *site) shows(action schedule.Action) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.shown[action]
}

func describe(exchange traffic.Exchange) judge.Request {
	request := judge.Request{Span: judge.Span{From: exchange.Sent, To: exchange.Ended}, Redialed: exchange.Redialed, Lost: exchange.Lost, Status: exchange.Status}
	if exchange.Err != nil {
		request.Error = exchange.Err.Error()
	}
	var echoed reply.Reply
	if json.Unmarshal(exchange.Body, &echoed) == nil {
		request.Tenant, request.Pod, request.Port = echoed.Namespace, echoed.Pod, echoed.Port
	}
	if certificate := exchange.Certificate; certificate != nil {
		request.Serial = certificate.SerialNumber.String()
		// Any other is a default certificate, whose serial number will not be the expected one.
		if slices.Contains(tenants(), certificate.Subject.CommonName) {
			request.CertificateOf = certificate.Subject.CommonName
		}
	}
	return request
}
