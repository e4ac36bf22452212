// Package monitoring tests the chart's alerts and dashboard against the metrics that Berth exports.
package monitoring

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/berth-lb/berth/test/monitoring/catalogue"
)

const files = "../../deploy/chart/files/monitoring/"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type alert struct {
	Alert, Expr, For string
	Labels           struct{ Severity string }
}

func alerts(t *testing.T) (all []alert) {
	var rules struct{ Groups []struct{ Rules []alert } }
	if err := yaml.Unmarshal(must(os.ReadFile(files+"alerts.yaml")), &rules); err != nil {
		t.Fatal(err)
	}
	for _, group := range rules.Groups {
		all = append(all, group.Rules...)
	}
	return all
}

// dashboardQueries returns the dashboard's queries as Grafana would send them for the claim shop/web.
func dashboardQueries(t *testing.T) (queries []string) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	if err := json.Unmarshal(must(os.ReadFile(files+"dashboard.json")), &dashboard); err != nil {
		t.Fatal(err)
	}
	variables := strings.NewReplacer("$namespace", "shop", "$claim", "web", "$__rate_interval", "5m")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, variables.Replace(target.Expr))
		}
	}
	if len(queries) == 0 {
		t.Fatal("the dashboard has no query")
	}
	return queries
}

// sample is a series of testdata/series.yaml, with its values in a healthy (sound) cluster and in a failing cluster.
type sample struct{ Series, Sound, Failing string }

func samples(t *testing.T) (all []sample) {
	if err := yaml.UnmarshalStrict(must(os.ReadFile("testdata/series.yaml")), &all); err != nil {
		t.Fatal(err)
	}
	return all
}

func documented(t *testing.T) catalogue.Metrics {
	return catalogue.Read(t, "Routes and backends", "Proxy", "Operator", "Speakers")
}

// A documented metric is also exported. TestProxyExportsWhatTheDocsList and a similar test in package operator check that.
func TestQueriesNameOnlyDocumentedMetrics(t *testing.T) {
	listed, queries := documented(t), dashboardQueries(t)
	for _, each := range alerts(t) {
		queries = append(queries, each.Expr)
	}
	for _, query := range queries {
		for _, name := range regexp.MustCompile(`\b(berth|controller|process|go|workqueue)_\w+`).FindAllString(query, -1) {
			if _, found := listed[listed.Base(name)]; !found {
				t.Errorf("%s is not in the catalogue, but is used in %s", name, query)
			}
		}
	}
}

func TestSamplesHaveTheDocumentedLabels(t *testing.T) {
	ofTheTarget := regexp.MustCompile(`\b(job|pod)="[^"]*"|claim_namespace="shop", claim="web", job="berth-proxy"`)
	var series []string
	for _, each := range samples(t) {
		series = append(series, ofTheTarget.ReplaceAllString(each.Series, ""))
	}
	for _, difference := range documented(t).Differences(strings.Join(series, "\n")) {
		t.Error(difference)
	}
}

func TestDocsListEveryAlert(t *testing.T) {
	page, all := string(must(os.ReadFile("../../docs/reference/alerts.md"))), alerts(t)
	for _, each := range all {
		row := fmt.Sprintf(`(?m)^\| %s \|[^|]*\| %s ?\| %s \|`, each.Alert, each.For, each.Labels.Severity)
		if !regexp.MustCompile(row).MatchString(page) {
			t.Errorf("docs/reference/alerts.md has no row like %s", row)
		}
	}
	if rows := strings.Count(page, "\n| Berth"); rows != len(all) {
		t.Errorf("docs/reference/alerts.md lists %d alerts, and there are %d", rows, len(all))
	}
}
