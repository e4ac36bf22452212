//go:build linux

package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"sync"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/base/secret"
	"github.com/berth-lb/berth/internal/feed"
	"github.com/berth-lb/berth/internal/feed/adminauth"
	"github.com/berth-lb/berth/internal/feed/mount"
	"github.com/berth-lb/berth/internal/routing"
)

const (
	topic        = "proxy"
	metricsToken = "bench"
)

// startFeed starts a feed server in place of the operator, and writes the files that a proxy pod would have mounted.
func (b *bench) startFeed(ctx context.Context) error {
	chain, key, err := feed.NewCertificate()
	if err != nil {
		return err
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return err
	}
	listener, err := tls.Listen("tcp", loopback(feed.Port), feed.ServerTLS(func() *tls.Certificate { return &pair }))
	if err != nil {
		return err
	}
	b.feed = feed.NewServer(feed.ServerOptions{
		Logger:       slog.Default(),
		Authenticate: func(context.Context, secret.Bytes) (feed.Identity, error) { return feed.Identity{Topic: topic}, nil },
		OnReport:     func(*feed.Identity, *feed.Report) {},
		AdminPolicy: func() adminauth.Policy {
			return adminauth.Policy{TokenDigests: []string{adminauth.Digest(metricsToken)}}
		},
	})
	ctx, cancel := context.WithCancel(ctx)
	var serving sync.WaitGroup
	serving.Go(func() { b.feed.Serve(ctx, listener) })
	b.undo = append(b.undo, serving.Wait, cancel)
	return errors.Join(b.write(mount.AddressFile, []byte(loopback(feed.Port))),
		b.write(mount.CAFile, chain), b.write(mount.TokenFile, []byte("bench")))
}

func configureBerth(b *bench, listeners ports) ([]string, error) {
	document, err := feed.EncodeTable(b.table(listeners))
	if err != nil {
		return nil, err
	}
	b.feed.Publish(topic, document, 1)
	state, err := os.MkdirTemp(b.Dir, "state")
	return []string{b.berth, "--feed-dir", b.Dir, "--state-dir", state}, err
}

func (s *workload) table(listeners ports) *routing.Table {
	table := &routing.Table{
		Frontend: routing.Frontend{Listeners: []routing.Listener{
			{Name: "http", Protocol: routing.HTTP, Port: listeners.HTTP}, {Name: "https", Protocol: routing.HTTPS, Port: listeners.HTTPS},
		}},
		Routes:       map[string]routing.Route{},
		Backends:     map[string]routing.Backend{"app": {Endpoints: []routing.Endpoint{{Address: netip.MustParseAddrPort(s.Backend)}}}},
		Certificates: map[string]routing.Certificate{"site": {Hosts: []string{"*.bench.test"}, Chain: s.chain, Key: s.key}},
	}
	if listeners.TCP != 0 {
		table.Listeners = append(table.Listeners, routing.Listener{Name: "tcp", Protocol: routing.TCP, Port: listeners.TCP, Backend: "app"})
	}
	for _, host := range s.Hosts {
		for _, path := range s.Paths {
			table.Routes[host+path] = routing.Route{
				Host: host, Path: routing.PathMatch{Type: routing.PathPrefix, Value: routing.PathKey(path)},
				Backends: []routing.WeightedBackend{{Name: "app", Weight: 1}},
				Source:   objectref.Ref{Kind: objectref.Ingress, Namespace: "bench", Name: host},
				Owner:    "bench",
			}
		}
	}
	return table
}

// scrape fetches Berth's metrics, and checks that they count every route.
func scrape(ctx context.Context, routes int) error {
	admin := loopback(routing.AdminPort)
	got, err := fetchWith(ctx, "http://"+admin+"/metrics", admin, http.Header{"Authorization": {"Bearer " + metricsToken}})
	if err != nil {
		return err
	}
	if series := strings.Count(got, "\nberth_proxy_requests_total{"); series < routes {
		return fmt.Errorf("/metrics counts requests in %d series, want one for each of %d routes", series, routes)
	}
	return nil
}
