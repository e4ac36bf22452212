// Package standalone is `berth run`: the plan, the translator, the proxy and the
// speaker in one process, with files in place of the API server.
package standalone

import (
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/base/fault"
	resolving "github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/standalone/manifest"
)

// Status is all that there is to tell at one moment.
type Status struct {
	Files []manifest.File
	// Claims are sorted by namespace and name.
	Claims   []Claim
	Findings []Finding

	from *resolution
}

// Objects gives the files behind the status as a cluster that held them would be read.
func (s Status) Objects() (*snapshot.World, resolving.Resolution) {
	return s.from.world, s.from.Resolution
}

// Gateways counts those that are Berth's.
func (s Status) Gateways() int { return len(s.from.Plan.Gateways) }

// ThisHost is the holder of an address that is answered here.
const ThisHost = "this host"

// Claim is the state of one claim, or of a Gateway that has a load balancer of its own.
type Claim struct {
	// Key is that of its table. People are shown Title, such as "claim shop/web" or "Gateway shop/web".
	Key   types.NamespacedName
	Title string
	// StandIn means that it is a Gateway. Otherwise Gateways has the titles of those that share it.
	StandIn      bool
	Gateways     []string
	At           manifest.Position
	ClassName    string
	IngressClass string
	Addresses    []netip.Addr
	// Table is nil while the claim has no load balancer.
	Table *routing.Table
	// URLs are where requests are answered now. Check leaves them empty.
	URLs []URL
	// Elsewhere says which peers hold its addresses, as in "192.0.2.11 holds 192.0.2.100".
	Elsewhere []string
	// Holders has ThisHost or a peer for each address that is held.
	Holders map[netip.Addr]string
	// Ports has the port in use for each listener, and Failing the endpoints that fail their health check for each backend.
	Ports   map[string]uint16
	Failing map[string][]string
	// Waiting means that it should come to serve with no one's help.
	Waiting bool
}

// URL is one listener on one address.
type URL struct {
	Protocol routing.Protocol
	Address  netip.AddrPort
}

func (u URL) String() string {
	return strings.ToLower(string(u.Protocol)) + "://" + u.Address.String()
}

// Finding is a problem or a notice.
type Finding struct {
	manifest.Finding
	// Subject is the object that it is about, or empty if it is about the file.
	Subject string
}

func (f Finding) String() string {
	label := "problem: "
	if f.Notice {
		label = "notice: "
	}
	return label + f.place() + ": " + f.Message()
}

func (f Finding) place() string {
	if f.Subject == "" {
		return f.At.String()
	}
	return f.At.String() + ": " + f.Subject
}

func findingAt(at manifest.Position, why error, notice bool) manifest.Finding {
	parts := fault.Errorf("%w", why)
	return manifest.Finding{At: at, Cause: parts.Cause, Remedy: parts.Remedy, Notice: notice}
}

// fileProblem is about no object.
func fileProblem(file string, why error) Finding {
	return Finding{Finding: findingAt(manifest.Position{File: file}, why, false)}
}

// Problems counts the findings that are more than notices.
func (s Status) Problems() int {
	return len(slices.DeleteFunc(slices.Clone(s.Findings), func(f Finding) bool { return f.Notice }))
}

func (c Claim) finding(why error, notice bool) Finding {
	return Finding{Subject: c.Title, Finding: findingAt(c.At, why, notice)}
}
