// Package host reads how a node's network is set up, for the doctor.
package host

import (
	"context"
	"net/netip"
	"reflect"
	"strings"
	"time"

	"github.com/berth-lb/berth/internal/base/wait"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

const (
	// maxRoutes bounds a report from a node that has a full routing table.
	maxRoutes = 1024
	interval  = 5 * time.Second
)

// Watch tells of the host at once and after each change, until ctx ends.
func Watch(ctx context.Context, changed func(speakerapi.Host)) {
	var last *speakerapi.Host
	for {
		// A list fails when a change interrupts it, and the next will do.
		if host, err := Look(); err == nil && !reflect.DeepEqual(&host, last) {
			last = &host
			changed(host)
		}
		if !wait.For(ctx, interval) {
			return
		}
	}
}

func nameServers(resolvConf string) []netip.Addr {
	var servers []netip.Addr
	for line := range strings.Lines(resolvConf) {
		if words := strings.Fields(line); len(words) > 1 && words[0] == "nameserver" {
			if server, err := netip.ParseAddr(words[1]); err == nil {
				servers = append(servers, server.WithZone("").Unmap())
			}
		}
	}
	return servers
}
