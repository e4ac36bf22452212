// Package schedule says what a soak does, and in which order. The same seed, duration and choice of faults give the same schedule.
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

// Site is a claim or a Gateway, with its routes.
type Site struct {
	Tenant, Name       string
	Gateway, DualStack bool
	// Provider is empty for the builtin one.
	Provider string
}

func (s Site) String() string { return s.Tenant + "/" + s.Name }

// Steady lists the sites that every run has throughout.
func Steady() []Site {
	return []Site{{Tenant: TenantA, Name: "web", DualStack: true}, {Tenant: TenantB, Name: "web"}, {Tenant: TenantB, Name: "front", Gateway: true}}
}

// engineSite is the claim of a provider other than the builtin one.
func engineSite(provider string) Site {
	return Site{Tenant: map[string]string{Nginx: TenantA, Traefik: TenantB}[provider], Name: provider, Provider: provider}
}

// Lasting lists the sites that last a whole run: the steady ones, and any other that one of its faults is aimed at.
func Lasting(rounds []Round) []Site {
	sites := Steady()
	for _, round := range rounds {
		if len(round.Faults) > 0 && !slices.Contains(sites, round.Target) {
			sites = append(sites, round.Target)
		}
	}
	return sites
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
	// AtOnce follows the faults directly. During is spread over the hold.
	AtOnce, During []Change
	Hold           time.Duration
	Rest           time.Duration
}

// Changes lists all of the round's changes, in order.
func (r Round) Changes() []Change { return slices.Concat(r.Calm, r.AtOnce, r.During) }

// WithoutFaults keeps every change, since later ones build on them.
func (r Round) WithoutFaults() Round {
	return Round{At: r.At, Calm: r.Changes()}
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
	for _, change := range slices.Concat(r.AtOnce, r.During) {
		fmt.Fprintf(&text, "\n%8s   meanwhile %s", "", change)
	}
	if r.Rest > 0 {
		fmt.Fprintf(&text, "\n%8s rest for %s", "", r.Rest)
	}
	return text.String()
}
