package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

const (
	maxEvidence = 20
	maxNamed    = 5
)

// Report is JSON output. Its lists are never nil.
type Report struct {
	// Findings have likely causes before their effects.
	Findings []Finding `json:"findings"`
	// NotChecked says what was left out, and why.
	NotChecked []string `json:"notChecked"`
}

// add joins findings that differ only in their evidence.
func (r *Report) add(finding Finding) {
	for i, earlier := range r.Findings {
		if earlier.Check == finding.Check && earlier.Object == finding.Object && earlier.Summary == finding.Summary {
			r.Findings[i].Evidence = slices.Concat(earlier.Evidence, finding.Evidence)
			return
		}
	}
	r.Findings = append(r.Findings, finding)
}

// addForNodes adds one finding for all the nodes that have facts, if any has. The summary has one %s, for their names.
func (r *Report) addForNodes(check string, severity Severity, found facts, summary, remedy string) {
	if len(found) > 0 {
		r.add(Finding{
			Check: check, Severity: severity, Object: named("Node", keys(found)), Summary: fmt.Sprintf(summary, named("node", keys(found))),
			Evidence: found.lines(), Remedy: remedy,
		})
	}
}

func (r *Report) omit(format string, values ...any) {
	r.NotChecked = append(r.NotChecked, fmt.Sprintf(format, values...))
}

// finished is the report in order, less the checks to skip.
func (r *Report) finished(skip []string) Report {
	done, order := Report{Findings: []Finding{}, NotChecked: append([]string{}, r.NotChecked...)}, Checks()
	for _, check := range skip {
		done.omit("%s: skipped as asked", check)
	}
	for _, finding := range r.Findings {
		if slices.Contains(skip, finding.Check) {
			continue
		}
		finding.Evidence = distinct(finding.Evidence)
		if more := len(finding.Evidence) - maxEvidence; more > 0 {
			finding.Evidence = append(finding.Evidence[:maxEvidence], fmt.Sprintf("and %d more", more))
		}
		done.Findings = append(done.Findings, finding)
	}
	slices.SortStableFunc(done.Findings, func(x, y Finding) int {
		return cmp.Or(cmp.Compare(slices.Index(order, x.Check), slices.Index(order, y.Check)), cmp.Compare(x.Object, y.Object))
	})
	slices.Sort(done.NotChecked)
	done.NotChecked = slices.Compact(done.NotChecked)
	return done
}

func distinct(lines []string) []string {
	kept, seen := []string{}, map[string]bool{}
	for _, line := range lines {
		if !seen[line] {
			kept, seen[line] = append(kept, line), true
		}
	}
	return kept
}

// facts are lines of evidence, by what they are about.
type facts map[string][]string

func (f facts) note(key, format string, values ...any) {
	f[key] = append(f[key], fmt.Sprintf(format, values...))
}

func (f facts) lines() []string {
	var lines []string
	for _, key := range keys(f) {
		lines = append(lines, f[key]...)
	}
	return lines
}

func keys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// named gives "node a" or "nodes a, b", and counts those beyond the first few.
func named(noun string, names []string) string {
	names = distinct(names)
	switch {
	case len(names) == 1:
		return noun + " " + names[0]
	case len(names) > maxNamed:
		return fmt.Sprintf("%ss %s and %d more", noun, strings.Join(names[:maxNamed], ", "), len(names)-maxNamed)
	}
	return noun + "s " + strings.Join(names, ", ")
}

func joined[T any](values []T) string {
	texts := make([]string, len(values))
	for i, value := range values {
		texts[i] = fmt.Sprint(value)
	}
	return strings.Join(texts, ", ")
}
