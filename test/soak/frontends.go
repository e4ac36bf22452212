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

// frontend is a claim or a Gateway that the soak has created. Its addresses and clients are set when it first becomes
// Ready.
type frontend struct {
	schedule.Frontend
	addresses []netip.Addr
	clients   []*traffic.Run

	mu         sync.Mutex
	lastValues map[schedule.Action]string
}

// ownerStatus is the part of the status that claims and Gateways have in common.
type ownerStatus struct {
	judge.AddressOwner
	conditions             []metav1.Condition
	ready, highlyAvailable bool
}

func claimStatus(claim *berthv1.LoadBalancerClaim) ownerStatus {
	conditions := claim.Status.Conditions
	current := claim.Status.ObservedGeneration == claim.Generation
	reconciling := meta.IsStatusConditionTrue(conditions, berthv1.ConditionReconciling)
	return ownerStatus{
		AddressOwner: judge.AddressOwner{
			Name:      "claim " + claim.Namespace + "/" + claim.Name,
			UID:       string(claim.UID),
			Addresses: parseAddresses(claim.Status.Addresses),
		},
		conditions:      conditions,
		ready:           current && meta.IsStatusConditionTrue(conditions, berthv1.ConditionReady),
		highlyAvailable: meta.IsStatusConditionTrue(conditions, berthv1.ConditionHighlyAvailable) && !reconciling,
	}
}

func gatewayStatus(gateway *gatewayv1.Gateway) ownerStatus {
	var addresses []string
	for _, address := range gateway.Status.Addresses {
		addresses = append(addresses, address.Value)
	}
	conditions := gateway.Status.Conditions
	return ownerStatus{
		AddressOwner: judge.AddressOwner{
			Name:      "Gateway " + gateway.Namespace + "/" + gateway.Name,
			UID:       string(gateway.UID),
			Addresses: parseAddresses(addresses),
		},
		conditions:      conditions,
		ready:           meta.IsStatusConditionTrue(conditions, string(gatewayv1.GatewayConditionProgrammed)),
		highlyAvailable: meta.IsStatusConditionTrue(conditions, berthv1.Group+"/"+berthv1.ConditionHighlyAvailable),
	}
}

func (s *soak) readStatus(ctx context.Context, of schedule.Frontend) (ownerStatus, error) {
	key := client.ObjectKey{Namespace: of.Tenant, Name: of.Name}
	if of.Gateway {
		var gateway gatewayv1.Gateway
		err := s.api.Get(ctx, key, &gateway)
		return gatewayStatus(&gateway), err
	}
	var claim berthv1.LoadBalancerClaim
	err := s.api.Get(ctx, key, &claim)
	return claimStatus(&claim), err
}

// add creates a frontend. It writes the route before the claim or Gateway, so the first request after Ready must
// succeed.
func (s *soak) add(ctx context.Context, name schedule.Frontend) error {
	s.frontends[name] = &frontend{Frontend: name, lastValues: map[schedule.Action]string{}}
	secret := s.secrets[name.Tenant]
	return s.apply(ctx, steadyManifest(name, secret), ownerManifest(name, schedule.Initial(schedule.Roll), secret))
}

// remove stops a frontend's clients, and deletes the frontend and every object written for it.
func (s *soak) remove(ctx context.Context, name schedule.Frontend) error {
	s.stopClients(s.frontends[name])
	delete(s.frontends, name)
	manifests := []string{ownerManifest(name, "", ""), routeManifest(name, steadyHost, "", 0), routeManifest(name, changingHost, "", 0)}
	if !name.Gateway {
		manifests = append(append(manifests, badRuleManifest(name)), intruderManifests(name, netip.Addr{})...)
	}
	return s.delete(ctx, manifests...)
}

// stopClients stops a frontend's traffic, and tells the judge that its addresses no longer have to answer.
func (s *soak) stopClients(frontend *frontend) {
	for _, clients := range frontend.clients {
		clients.Stop()
	}
	for _, address := range frontend.addresses {
		s.observed.add(func(j *judge.Judge) { j.RecordRemoval(address) })
	}
}

func (s *soak) stopTraffic() {
	for _, frontend := range s.frontends {
		s.stopClients(frontend)
	}
}

// startTraffic waits for every new frontend to be Ready, and starts each frontend's clients as soon as it is.
func (s *soak) startTraffic(ctx context.Context) error {
	return await(ctx, recoveryTimeout, 25*time.Millisecond, func() (waiting error) {
		for _, frontend := range s.frontends {
			if frontend.addresses != nil {
				continue
			}
			o, err := s.readStatus(ctx, frontend.Frontend)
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
			frontend.addresses = o.Addresses
			for _, address := range frontend.addresses {
				now := time.Now()
				s.observed.add(func(j *judge.Judge) { j.RecordReady(address, now) })
				s.startClients(ctx, frontend, address)
			}
			s.logStep("%s is ready at %v", frontend, frontend.addresses)
		}
		return waiting
	})
}

// startClients starts the clients of one address, one for each kind of change that a response can show. Requests to the
// steady host are POSTs, so that no automatic retry hides a failure.
func (s *soak) startClients(ctx context.Context, frontend *frontend, address netip.Addr) {
	plain, secure := netip.AddrPortFrom(address, 80), netip.AddrPortFrom(address, 443)
	// The clients accept any certificate. The judge checks its tenant and serial number.
	anyCertificate := &tls.Config{InsecureSkipVerify: true}
	probes := map[schedule.Action]traffic.Options{
		schedule.Endpoints: {To: plain, URL: "http://" + steadyHost + domain, Body: "order", KeepAlive: 1, Every: 100 * time.Millisecond},
		schedule.Certificate: {
			To: secure, URL: "https://" + steadyHost + domain, Body: "order",
			KeepAlive: 1, Every: 500 * time.Millisecond, TLS: anyCertificate,
		},
		schedule.Route:   {To: plain, URL: "http://" + changingHost + domain, Every: 250 * time.Millisecond},
		schedule.BadRule: {To: plain, URL: "http://" + protectedHost + domain, Every: 500 * time.Millisecond},
	}
	for action, options := range probes {
		options.Timeout, options.Limit = judge.RequestTimeout, s.duration+time.Hour
		if frontend.Provider != "" {
			// Only the builtin provider promises to keep its connections through a change.
			options.KeepAlive = 0
		}
		options.Observe = func(exchange traffic.Exchange) {
			request := toJudgeRequest(exchange)
			request.Frontend = frontend.Frontend
			request.Address = address
			request.Probes = action
			if value, ok := request.ObservedValue(); ok && value != "" {
				frontend.mu.Lock()
				frontend.lastValues[action] = value
				frontend.mu.Unlock()
			}
			s.observed.requests.Add(1)
			s.observed.add(func(j *judge.Judge) { j.CheckRequest(request) })
		}
		frontend.clients = append(frontend.clients, traffic.Start(ctx, options))
	}
}

// lastSeen returns the value that the latest response showed for a kind of change.
func (s *frontend) lastSeen(action schedule.Action) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lastValues[action]
}

// toJudgeRequest extracts what the judge needs from a request and its response.
func toJudgeRequest(exchange traffic.Exchange) judge.Request {
	request := judge.Request{
		Span:     judge.Span{From: exchange.Sent, To: exchange.Ended},
		Redialed: exchange.Redialed,
		Lost:     exchange.Lost,
		Status:   exchange.Status,
	}
	if exchange.Err != nil {
		request.Error = exchange.Err.Error()
	}
	var echoed reply.Reply
	if json.Unmarshal(exchange.Body, &echoed) == nil {
		request.Tenant = echoed.Namespace
		request.Pod = echoed.Pod
		request.Port = echoed.Port
	}
	if certificate := exchange.Certificate; certificate != nil {
		request.Serial = certificate.SerialNumber.String()
		// A certificate that names no tenant is a default certificate. The judge notices it by its serial number.
		if slices.Contains(tenants(), certificate.Subject.CommonName) {
			request.CertificateOf = certificate.Subject.CommonName
		}
	}
	return request
}
