package standalone

import (
	"errors"
	"net/netip"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/snapshot"
	"github.com/berth-lb/berth/internal/routing"
	"github.com/berth-lb/berth/internal/standalone/manifest"
)

// Status is the state of the files and of their claims at one moment.
type Status struct {
	Files []manifest.File
	// Claims are sorted by namespace and name.
	Claims []Claim
	// Findings has every problem and notice. The list is cut off only when it is printed.
	Findings []Finding

	resolution *resolution
	traffic    *trafficHistories
}

// Objects returns the files' objects as a cluster would show them, and their plan and route tables.
func (s Status) Objects() (*snapshot.Snapshot, resolve.Resolution) {
	return s.resolution.objects, s.resolution.Resolution
}

// GatewayCount returns the number of Gateways whose GatewayClass is Berth's.
func (s Status) GatewayCount() int { return len(s.resolution.Plan.Gateways) }

// ProblemCount returns the number of findings that are problems and not notices.
func (s Status) ProblemCount() int { return countProblems(s.Findings) }

// ThisHost is the name that is shown for the local host, for example as the holder of an address.
const ThisHost = "this host"

// Claim is the state of one claim, or of a Gateway that has a load balancer of its own.
type Claim struct {
	// Key identifies the claim in the plan and among the route tables.
	Key types.NamespacedName
	// Title is the name to show to people, such as "claim shop/web" or "Gateway shop/web".
	Title string
	// IsGateway is true for a Gateway that has a load balancer of its own.
	IsGateway bool
	// Gateways has the titles of the Gateways that share this claim's load balancer.
	Gateways []string
	// At is where the claim or the Gateway is defined.
	At           manifest.Position
	ClassName    string
	IngressClass string
	Addresses    []netip.Addr
	// Table is the route table. It is nil while the claim has no load balancer.
	Table *routing.Table
	// URLs are where this host answers requests now. Check leaves them empty.
	URLs []URL
	// HeldByPeers has one sentence for each address that a peer holds, such as "192.0.2.11 holds 192.0.2.100".
	HeldByPeers []string
	// Holders maps each address that has a holder to ThisHost or to the name of a peer.
	Holders map[netip.Addr]string
	// Ports maps each listener's name to the port in use. That is 8080 or 8443 if the user may not bind a default port.
	Ports map[string]uint16
	// ClosedListeners says why each listener that this host could not open is closed, by the listener's name.
	ClosedListeners map[string]*fault.Fault
	// Waiting is true if the claim is expected to start serving without anyone's help.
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

// Finding is a problem, which needs a fix, or a notice, which is only information. It names the object that it is about.
type Finding struct {
	manifest.Finding
	// Subject names the object, such as "claim shop/web". It is empty for a finding about a file, a folder or a flag.
	Subject string
	// Reason is the reason of the fault that the finding reports, if that fault has one.
	Reason string
}

func (f Finding) String() string {
	label := "problem: "
	if f.Notice {
		label = "notice: "
	}
	return label + f.location() + ": " + f.Message()
}

// location returns the finding's file and line, followed by its subject if it has one.
func (f Finding) location() string {
	if f.Subject == "" {
		return f.At.String()
	}
	return f.At.String() + ": " + f.Subject
}

// severity says whether a new finding is a problem or a notice.
type severity int

const (
	asProblem severity = iota
	asNotice
)

// newFinding makes a finding from an error. If the error is a fault, the finding keeps its cause and remedy apart.
func newFinding(at manifest.Position, subject string, why error, level severity) Finding {
	parts := fault.Errorf("%w", why)
	if typed, isFault := errors.AsType[*fault.Fault](why); isFault {
		parts.Reason = typed.Reason
	}
	return Finding{
		Finding: manifest.Finding{At: at, Cause: parts.Cause, Remedy: parts.Remedy, Notice: level == asNotice},
		Subject: subject,
		Reason:  parts.Reason,
	}
}

// generalProblem makes a problem that is about no object. The source is the file, folder or flag at fault.
func generalProblem(source string, why error) Finding {
	return newFinding(manifest.Position{File: source}, "", why, asProblem)
}

// finding makes a finding about the claim.
func (c Claim) finding(why error, level severity) Finding {
	return newFinding(c.At, c.Title, why, level)
}

func countProblems(findings []Finding) int {
	problems := 0
	for _, finding := range findings {
		if !finding.Notice {
			problems++
		}
	}
	return problems
}
