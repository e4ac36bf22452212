// Package catalogue lists Berth's metrics. docs/reference/metrics.md is generated from the list in metrics.go.
// Tests check the programs, the alerts and the dashboard against the same list.
package catalogue

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// Metrics maps each metric's name to its description.
type Metrics map[string]Metric

// Read returns the metrics of the sections that have these headings.
func Read(t testing.TB, headings ...string) Metrics {
	t.Helper()
	metrics, sections := Metrics{}, Sections()
	for _, heading := range headings {
		i := slices.IndexFunc(sections, func(section Section) bool { return section.Heading == heading })
		if i < 0 {
			t.Fatalf("the catalogue has no heading %q", heading)
		}
		for _, metric := range sections[i].Metrics {
			metrics[metric.Name] = metric
		}
	}
	return metrics
}

// Scrape returns what a handler serves at /metrics.
func Scrape(t testing.TB, handler http.Handler) string {
	t.Helper()
	reply := httptest.NewRecorder()
	handler.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	if reply.Code != http.StatusOK {
		t.Fatalf("/metrics answered %d: %s", reply.Code, reply.Body)
	}
	return reply.Body.String()
}

// Base returns the name of the metric that a series belongs to. It removes a histogram's suffix, such as _bucket.
func (m Metrics) Base(series string) string {
	base := regexp.MustCompile(`_(bucket|sum|count)$`).ReplaceAllString(series, "")
	if _, listed := m[base]; listed {
		return base
	}
	return series
}

// Differences compares series, one on each line, with the list. It reports each listed metric that is missing or has
// other labels or another type. It also reports each berth_ metric that is not listed.
func (m Metrics) Differences(series string) []string {
	label := regexp.MustCompile(`(\w+)="(?:[^"\\]|\\.)*"`)
	missing, found := maps.Clone(m), map[string]bool{}
	for _, line := range regexp.MustCompile(`(?m)^(\w+)(\{.*\})?`).FindAllStringSubmatch(series, -1) {
		name := m.Base(line[1])
		var labels []string
		for _, pair := range label.FindAllStringSubmatch(line[2], -1) {
			if pair[1] != "le" {
				labels = append(labels, pair[1])
			}
		}
		slices.Sort(labels)
		delete(missing, name)
		metric, listed := m[name]
		if want := slices.Sorted(slices.Values(metric.Labels)); listed && !slices.Equal(labels, want) {
			found[name+" has the labels "+strings.Join(labels, ",")+", not "+strings.Join(want, ",")] = true
		} else if !listed && strings.HasPrefix(name, "berth_") {
			found[name+" is not in test/monitoring/catalogue"] = true
		}
	}
	for _, line := range regexp.MustCompile(`(?m)^# TYPE (\w+) (\w+)`).FindAllStringSubmatch(series, -1) {
		if metric, listed := m[line[1]]; listed && string(metric.Type) != line[2] {
			found[metric.Name+" is a "+line[2]+", not a "+string(metric.Type)] = true
		}
	}
	for name := range missing {
		found[name+" is missing"] = true
	}
	return slices.Sorted(maps.Keys(found))
}
