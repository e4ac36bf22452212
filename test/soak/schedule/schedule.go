// Package schedule says what a soak does, and in which order. The same seed and duration give the same schedule.
package schedule

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Fault is a kind of fault.
type Fault string

// Faults of the control plane, which may cost no request.
const (
	KillOperator Fault = "kill the leading operator"
	CutOperator  Fault = "cut the leading operator off from the API server"
	CutFeed      Fault = "cut speakers and proxies off from other nodes' operators"
	KillAPI      Fault = "power off the API server"
	CutAPI       Fault = "cut the API server off from the nodes"
)

// Faults of the node that holds an address.
const (
	KillSpeaker   Fault = "kill the holder's speaker"
	KillProxy     Fault = "kill the holder's proxy"
	KillNode      Fault = "power off the holder"
	PullCable     Fault = "pull the holder's cable"
	Partition     Fault = "cut the holder off from its peer and the client"
	CutHeartbeats Fault = "block heartbeats"
)

func controlFaults() []Fault { return []Fault{KillOperator, CutOperator, CutFeed, KillAPI, CutAPI} }
func nodeFaults() []Fault {
	return []Fault{KillSpeaker, KillProxy, KillNode, PullCable, Partition, CutHeartbeats}
}

// The tenants' namespaces.
const (
	TenantA = "soak-a"
	TenantB = "soak-b"
)

// Site is a claim or a Gateway, with its routes.
type Site struct {
	Tenant, Name       string
	Gateway, DualStack bool
}

func (s Site) String() string { return s.Tenant + "/" + s.Name }

// Steady lists the sites that last the whole run.
func Steady() []Site {
	return []Site{{Tenant: TenantA, Name: "web", DualStack: true}, {Tenant: TenantB, Name: "web"}, {Tenant: TenantB, Name: "front", Gateway: true}}
}

// Action is a kind of change.
type Action string

// What tenants and the admin do. The comments give the meaning of Change.Value.
const (
	AddClaim    Action = "add claim"
	AddGateway  Action = "add Gateway"
	Remove      Action = "remove"
	Route       Action = "route"           // the backend's port, or Absent
	Endpoints   Action = "endpoints"       // the pod behind the tenant's Service
	Certificate Action = "certificate"     // its serial number
	BadRule     Action = "bad access rule" // Present or Absent
	Intrude     Action = "intruder"        // Present or Absent: the other tenant asks for the site's address and host
	EditPool    Action = "pool"            // Whole or Split: the same addresses, written in another order
	Roll        Action = "replace proxies" // the new drainTimeout
)

// Values of changes.
const (
	Absent, Present = "absent", "present"
	Blue, Green     = "blue", "green"
	Whole, Split    = "whole", "split"
)

// Change is one edit.
type Change struct {
	Action Action
	Site   Site
	Value  string
}

// Subject names what the change sets. A later change with the same subject replaces it.
func (c Change) Subject() string {
	switch c.Action {
	case EditPool:
		return string(c.Action)
	case Endpoints, Certificate:
		return string(c.Action) + " " + c.Site.Tenant
	default:
		return string(c.Action) + " " + c.Site.String()
	}
}

func (c Change) String() string { return strings.TrimSuffix(c.Subject()+": "+c.Value, ": ") }

// Initial is a subject's value before its first change.
func Initial(action Action) string {
	return map[Action]string{Route: Absent, Endpoints: Blue, Certificate: "1", BadRule: Absent, Intrude: Absent, EditPool: Whole, Roll: "60s"}[action]
}

// Round is changes in calm, then faults with more changes, then recovery, and perhaps a rest.
type Round struct {
	// At is the earliest start. A round also waits for the cluster to recover from the last one.
	At     time.Duration
	Calm   []Change
	Faults []Fault // at most one of the control plane, and then at most one of a node
	Target Site    // whose holder suffers
	During []Change
	Hold   time.Duration
	Rest   time.Duration
}

// WithoutFaults keeps every change, since later ones build on them.
func (r Round) WithoutFaults() Round {
	return Round{At: r.At, Calm: slices.Concat(r.Calm, r.During)}
}

func (r Round) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%8s", r.At)
	for _, change := range r.Calm {
		fmt.Fprintf(&text, " %s;", change)
	}
	for _, fault := range r.Faults {
		fmt.Fprintf(&text, "\n%8s FAULT for %s, aimed at %s: %s", "", r.Hold, r.Target, fault)
	}
	for _, change := range r.During {
		fmt.Fprintf(&text, "\n%8s   meanwhile %s", "", change)
	}
	if r.Rest > 0 {
		fmt.Fprintf(&text, "\n%8s rest for %s", "", r.Rest)
	}
	return text.String()
}

// LeftOut lists the kinds of fault that none of the rounds has.
func LeftOut(rounds []Round) []Fault {
	return slices.DeleteFunc(append(controlFaults(), nodeFaults()...), func(fault Fault) bool {
		return slices.ContainsFunc(rounds, func(r Round) bool { return slices.Contains(r.Faults, fault) })
	})
}
