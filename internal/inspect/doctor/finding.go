// Package doctor finds what is wrong along the path from a client to a pod, and says what to do.
package doctor

// Finding is one thing that is wrong. Its fields are JSON output, so they keep their names.
type Finding struct {
	// Check is CamelCase, such as ServiceCIDROverlap. Programs match on it, so it never changes.
	Check    string   `json:"check"`
	Severity Severity `json:"severity"`
	// Object is what it is about, as in "Node node2" or "Ingress shop/store".
	Object  string `json:"object"`
	Summary string `json:"summary"`
	// Evidence has one observed fact to an entry, with its values.
	Evidence []string `json:"evidence"`
	// Remedy may have several lines, as when it holds a manifest.
	Remedy string `json:"remedy"`
}

// Severity says how soon a finding needs attention.
type Severity string

// A problem breaks traffic now, or may at any time. A warning is a weakness.
const (
	Problem Severity = "problem"
	Warning Severity = "warning"
)
