// Package schedule generates the rounds of changes and faults that test/soak runs. The same seed, duration and choice
// of faults give the same schedule. Start in schedule.go for the types. generate.go builds a schedule, and faults.go
// lists the faults.
package schedule

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// The tenants' namespaces.
const (
	TenantA = "soak-a"
	TenantB = "soak-b"
)

// The providers other than the builtin one.
const (
	Nginx   = "nginx"
	Traefik = "traefik"
)

// Frontend is a claim or a Gateway, with its routes.
type Frontend struct {
	Tenant, Name       string
	Gateway, DualStack bool
	// Provider is empty for the builtin one.
	Provider string
}

func (s Frontend) String() string { return s.Tenant + "/" + s.Name }

// Steady lists the frontends that every run has throughout.
func Steady() []Frontend {
	return []Frontend{
		{Tenant: TenantA, Name: "web", DualStack: true},
		{Tenant: TenantB, Name: "web"},
		{Tenant: TenantB, Name: "front", Gateway: true},
	}
}

// engineFrontend returns the claim that runs nginx or Traefik.
func engineFrontend(provider string) Frontend {
	return Frontend{Tenant: map[string]string{Nginx: TenantA, Traefik: TenantB}[provider], Name: provider, Provider: provider}
}

// Lasting lists the frontends that last a whole run: the steady frontends, and every other target of a fault.
func Lasting(rounds []Round) []Frontend {
	frontends := Steady()
	for _, round := range rounds {
		if len(round.Faults) > 0 && !slices.Contains(frontends, round.Target) {
			frontends = append(frontends, round.Target)
		}
	}
	return frontends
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
	Intrude     Action = "intruder"        // Present or Absent: the other tenant asks for the frontend's address and host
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
	Action   Action
	Frontend Frontend
	Value    string
}

// Subject names what the change sets. A later change with the same subject replaces it.
func (c Change) Subject() string {
	switch c.Action {
	case EditPool:
		return string(c.Action)
	case Endpoints, Certificate:
		return string(c.Action) + " " + c.Frontend.Tenant
	default:
		return string(c.Action) + " " + c.Frontend.String()
	}
}

func (c Change) String() string { return strings.TrimSuffix(c.Subject()+": "+c.Value, ": ") }

// Initial is a subject's value before its first change.
func Initial(action Action) string {
	return map[Action]string{
		Route:       Absent,
		Endpoints:   Blue,
		Certificate: "1",
		BadRule:     Absent,
		Intrude:     Absent,
		EditPool:    Whole,
		Roll:        "60s",
	}[action]
}

// Round is one step of a schedule. It makes changes with no fault, injects faults and makes more changes, waits for
// recovery, and may end with an idle period.
type Round struct {
	// At is the earliest start. A round also waits for the cluster to recover from the last one.
	At           time.Duration
	BeforeFaults []Change
	Faults       []Fault  // at most one of the control plane, and then at most one of a node
	Target       Frontend // the faults affect the node that holds its address
	// The changes in AtOnce are made right after the faults are injected. Those in During are spread over
	// FaultDuration.
	AtOnce, During []Change
	FaultDuration  time.Duration
	IdleTime       time.Duration
}

// Changes lists all of the round's changes, in order.
func (r Round) Changes() []Change { return slices.Concat(r.BeforeFaults, r.AtOnce, r.During) }

// WithoutFaults returns the round without its faults and idle period. It keeps every change, since later changes build
// on them.
func (r Round) WithoutFaults() Round {
	return Round{At: r.At, BeforeFaults: r.Changes()}
}

func (r Round) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%8s", r.At)
	for _, change := range r.BeforeFaults {
		fmt.Fprintf(&text, " %s;", change)
	}
	for _, fault := range r.Faults {
		fmt.Fprintf(&text, "\n%8s FAULT for %s, aimed at %s: %s", "", r.FaultDuration, r.Target, fault)
	}
	for _, change := range slices.Concat(r.AtOnce, r.During) {
		fmt.Fprintf(&text, "\n%8s   meanwhile %s", "", change)
	}
	if r.IdleTime > 0 {
		fmt.Fprintf(&text, "\n%8s rest for %s", "", r.IdleTime)
	}
	return text.String()
}
