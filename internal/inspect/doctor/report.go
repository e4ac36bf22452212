package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Finding is one problem or warning. It is printed as JSON, so its keys must not change.
type Finding struct {
	// Check is one of the names in checks.go, such as ServiceCIDROverlap.
	Check    string   `json:"check"`
	Severity Severity `json:"severity"`
	// Object is what the finding is about, such as "Node node2" or "Ingress shop/store".
	Object string `json:"object"`
	// Summary says what is wrong. It is shown below the object, and calls the object "it".
	Summary string `json:"summary"`
	// Evidence has one observed fact in each entry, with its values.
	Evidence []string `json:"evidence"`
	// Remedy says what to do. It has several lines if it includes a command or a manifest.
	Remedy string `json:"remedy"`
}

// Severity says how soon a finding needs attention.
type Severity string

const (
	// Problem means that traffic fails now, or may fail at any time.
	Problem Severity = "problem"
	// Warning means that traffic works, but something makes a later failure likely.
	Warning Severity = "warning"
)

// Longer lists are cut off with a count.
const (
	// maxEvidence is the number of lines of evidence in one finding.
	maxEvidence = 20
	// maxNames is the number of names in a list inside a message.
	maxNames = 5
	// maxValues is the number of addresses or other values in a list inside a message.
	maxValues = 16
)

// Report is the result of an examination. It is printed as JSON, and its lists are never nil.
type Report struct {
	// Findings are sorted so that likely causes come before their effects.
	Findings []Finding `json:"findings"`
	// NotChecked says what the doctor left out, and why.
	NotChecked []string `json:"notChecked"`
}

// add adds a finding. If an earlier finding has the same check, object and summary, add only extends that finding's evidence.
func (r *Report) add(finding Finding) {
	for i, earlier := range r.Findings {
		if earlier.Check == finding.Check && earlier.Object == finding.Object && earlier.Summary == finding.Summary {
			r.Findings[i].Evidence = slices.Concat(earlier.Evidence, finding.Evidence)
			return
		}
	}
	r.Findings = append(r.Findings, finding)
}

// addForNodes adds one finding about all the nodes that have evidence, or nothing if no node has any. summaryFormat must
// have one %s, which is replaced by the nodes' names.
func (r *Report) addForNodes(check string, severity Severity, byNode facts, summaryFormat, remedy string) {
	if len(byNode) == 0 {
		return
	}
	nodes := sortedKeys(byNode)
	r.add(Finding{
		Check: check, Severity: severity, Object: nounAndNames("Node", nodes),
		Summary:  fmt.Sprintf(summaryFormat, nounAndNames("node", nodes)),
		Evidence: byNode.lines(),
		Remedy:   remedy,
	})
}

// addNotChecked records something that the doctor left out, in the form "what: why".
func (r *Report) addNotChecked(format string, values ...any) {
	r.NotChecked = append(r.NotChecked, fmt.Sprintf(format, values...))
}

// finalize returns the report as it is shown: sorted, without repeated lines, and without the findings of the skipped checks.
func (r *Report) finalize(skip []string) Report {
	final := Report{Findings: []Finding{}, NotChecked: append([]string{}, r.NotChecked...)}
	for _, check := range skip {
		final.addNotChecked("%s: skipped as asked", check)
	}
	for _, finding := range r.Findings {
		if slices.Contains(skip, finding.Check) {
			continue
		}
		finding.Evidence = distinct(finding.Evidence)
		if more := len(finding.Evidence) - maxEvidence; more > 0 {
			finding.Evidence = append(finding.Evidence[:maxEvidence], fmt.Sprintf("and %d more", more))
		}
		final.Findings = append(final.Findings, finding)
	}
	order := Checks()
	slices.SortStableFunc(final.Findings, func(x, y Finding) int {
		return cmp.Or(cmp.Compare(slices.Index(order, x.Check), slices.Index(order, y.Check)), cmp.Compare(x.Object, y.Object))
	})
	slices.Sort(final.NotChecked)
	final.NotChecked = slices.Compact(final.NotChecked)
	return final
}

// distinct drops repeated lines, and keeps the order. It never returns nil.
func distinct(lines []string) []string {
	kept := []string{}
	seen := map[string]bool{}
	for _, line := range lines {
		if !seen[line] {
			seen[line] = true
			kept = append(kept, line)
		}
	}
	return kept
}

// facts groups lines of evidence by their subject, such as a node's name.
type facts map[string][]string

func (f facts) add(subject, format string, values ...any) {
	f[subject] = append(f[subject], fmt.Sprintf(format, values...))
}

// lines returns all the lines, sorted by subject.
func (f facts) lines() []string {
	var lines []string
	for _, subject := range sortedKeys(f) {
		lines = append(lines, f[subject]...)
	}
	return lines
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// nounAndNames returns text such as "node a", "nodes a, b" or "nodes a, b, c, d, e and 7 more".
func nounAndNames(noun string, names []string) string {
	names = distinct(names)
	if len(names) != 1 {
		noun += "s"
	}
	return noun + " " + joinFirst(names, maxNames)
}

// shortList joins values with commas. It cuts a long list off with a count.
func shortList[T any](values []T) string { return joinFirst(values, maxValues) }

func joinFirst[T any](values []T, limit int) string {
	var texts []string
	for _, value := range values[:min(len(values), limit)] {
		texts = append(texts, fmt.Sprint(value))
	}
	list := strings.Join(texts, ", ")
	if more := len(values) - limit; more > 0 {
		list += fmt.Sprintf(" and %d more", more)
	}
	return list
}
