//go:build e2e

package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/test/traffic"
)

// neighbours is the fixture of the TestAGreedyTeam tests: two teams that each have only the role edit.
// When the test ends, it fails unless the neighbour answered every request and its claim kept its address.
//
//	n := withBerth(t).newNeighbours()
//	n.greedy.create(somethingHarmful)
//	n.awaitRequests()
type neighbours struct {
	// neighbour serves appHost over HTTP and HTTPS through its Ingress app and its Ready claim web, which has one proxy.
	neighbour webApp
	// trusted holds the certificate of the neighbour's Secret tls.
	trusted *x509.CertPool
	// greedy starts with an empty namespace.
	greedy *team
	loads  []*load
}

// newNeighbours gives the neighbour a claim of the default class, which the greedy team may not use.
func (c *cluster) newNeighbours() *neighbours {
	c.t.Helper()
	return c.startNeighbours(c.newTeam("greedy", "edit"), "", berthv1.Settings{})
}

// newNeighboursOnOneClaim lets the greedy team bind Ingresses to the neighbour's claim; see sharedIngress.
// The claim has a class of its own, whose name is neighbour.web.Spec.ClassName.
func (c *cluster) newNeighboursOnOneClaim() *neighbours {
	c.t.Helper()
	class := c.newClass("shared", berthv1.LoadBalancerClassSpec{AllowSharing: true})
	greedy := c.newTeam("greedy", "edit")
	selector := &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: greedy.namespace}}
	return c.startNeighbours(greedy, class, berthv1.Settings{IngressNamespaces: selector})
}

func (c *cluster) startNeighbours(greedy *team, class string, settings berthv1.Settings) *neighbours {
	c.t.Helper()
	m := c.newTeam("neighbour", "edit")
	m.deployEcho("app", 1)
	trusted := m.certify("tls", appHost)
	ingress := m.ingress("app", "web", rule(appHost, prefix("/", "app")))
	ingress.Spec.TLS = []networkingv1.IngressTLS{{Hosts: []string{appHost}, SecretName: "tls"}}
	m.create(ingress)
	settings.Replicas = new(int32(1))
	s := webApp{team: m, web: m.claimOf(class, "web", settings)}
	s.address = m.awaitReady(s.web)

	n := &neighbours{neighbour: s, trusted: trusted, greedy: greedy}
	n.keepAsking(get(s.address, "http://"+appHost+"/"))
	n.keepAsking(getTLS(s.address, "https://"+appHost+"/", trusted))
	// Cleanups run last to first, so this one runs before the namespaces are deleted.
	c.t.Cleanup(n.expectUnharmed)
	return n
}

// keepAsking adds a request that the neighbour's backend must answer from now until the test ends.
func (n *neighbours) keepAsking(r request) {
	n.loads = append(n.loads, n.neighbour.startLoad(r, false))
}

// sharedIngress is an Ingress of the greedy team for the neighbour's claim. The caller creates it.
func (n *neighbours) sharedIngress(name string, rules ...networkingv1.IngressRule) *networkingv1.Ingress {
	ingress := n.neighbour.ingress(name, n.neighbour.web.Name, rules...)
	ingress.Namespace = n.greedy.namespace
	return ingress
}

// awaitRequests waits for the neighbour to be sent more requests, so that the present state is put to the test.
func (n *neighbours) awaitRequests() {
	n.neighbour.t.Helper()
	n.neighbour.awaitMoreRequests(n.loads)
}

func (n *neighbours) expectUnharmed() {
	s := n.neighbour
	s.t.Helper()
	defer func() {
		for _, l := range n.loads {
			l.run.Stop()
		}
	}()
	n.awaitRequests()
	for _, l := range n.loads {
		err := l.check()
		if err != nil {
			s.t.Errorf("the neighbour lost requests: %v", err)
		}
	}
	// The test's own context has ended by now.
	claim := &berthv1.LoadBalancerClaim{}
	must(s.t, s.Get(context.Background(), client.ObjectKeyFromObject(s.web), claim))
	if !slices.Equal(claim.Status.Addresses, []string{s.address.String()}) {
		s.t.Errorf("the neighbour had address %s, and now has %v", s.address, claim.Status.Addresses)
	}
}

// load repeats one request, on new connections and on a kept one. Only one namespace's echo backends may answer it.
type load struct {
	url       string
	namespace string
	run       *traffic.Run
	started   time.Time

	mu          sync.Mutex
	wrongAnswer error
}

// startLoad sends the request until the caller stops its run. The requests go on during the test's cleanups.
func (m *team) startLoad(r request, uniquePorts bool) *load {
	l := &load{url: r.url, namespace: m.namespace, started: time.Now()}
	l.run = traffic.Start(context.WithoutCancel(m.t.Context()), traffic.Options{
		To: r.to, URL: r.url, TLS: &tls.Config{RootCAs: r.trusted}, Every: 100 * time.Millisecond, KeepAlive: 1,
		UniquePorts: uniquePorts, Observe: l.checkAnswer,
	})
	return l
}

// checkAnswer looks only at answers of status 200, since the traffic's report counts the others as failures.
func (l *load) checkAnswer(seen traffic.Exchange) {
	if seen.Err != nil || seen.Status != http.StatusOK {
		return
	}
	got, err := response{status: seen.Status, body: seen.Body}.echoed()
	if err == nil && got.Namespace != l.namespace {
		err = fmt.Errorf("namespace %s answered, want %s", got.Namespace, l.namespace)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.wrongAnswer == nil {
		l.wrongAnswer = err
	}
}

// check returns an error if any request so far has failed or was answered by another namespace.
func (l *load) check() error {
	report := l.run.Drained(l.started)
	l.mu.Lock()
	defer l.mu.Unlock()
	err := errors.Join(report.Err(), l.wrongAnswer)
	if err != nil {
		return fmt.Errorf("%s: %w", l.url, err)
	}
	return nil
}

func (m *team) awaitMoreRequests(loads []*load) {
	m.t.Helper()
	from := time.Now()
	eventually(m.t, "more requests to end", func() error {
		for _, l := range loads {
			sent := l.run.Since(from).Sent
			if sent < steadyRequests {
				return fmt.Errorf("%d for %s have ended", sent, l.url)
			}
		}
		return nil
	})
}
