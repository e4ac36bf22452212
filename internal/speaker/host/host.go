// Package host reads a node's routes, DNS servers and other network settings. The berth-speaker program reports them to
// the operator. The doctor and `berth run` also read those of the machine that they run on.
//
// Start with host_linux.go, which reads the settings. host.go watches them for changes.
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
	// maxRoutes limits the size of the report from a node that has a full Internet routing table.
	maxRoutes = 1024
	interval  = 5 * time.Second
)

// Watch calls onChange with the node's settings at once, and again after each change, until ctx ends.
func Watch(ctx context.Context, onChange func(speakerapi.Host)) {
	var last *speakerapi.Host
	for {
		// Reading fails if a change interrupts it. The next attempt will succeed.
		if host, err := Read(); err == nil && !reflect.DeepEqual(&host, last) {
			last = &host
			onChange(host)
		}
		if !wait.For(ctx, interval) {
			return
		}
	}
}

// nameServers returns the name servers in the text of a resolv.conf file.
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
