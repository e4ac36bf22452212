//go:build e2e

package monitoring

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// These types are promtool's format for tests.
type (
	promTest struct {
		Interval string        `json:"interval"`
		Series   []inputSeries `json:"input_series"`
		Queries  []expectation `json:"promql_expr_test"`
	}
	inputSeries struct {
		Series string `json:"series"`
		Values string `json:"values"`
	}
	expectation struct {
		Expr    string   `json:"expr"`
		At      string   `json:"eval_time"`
		Samples []result `json:"exp_samples"`
	}
	result struct {
		Labels string  `json:"labels"`
		Value  float64 `json:"value"`
	}
)

func promtool(t *testing.T, args ...string) {
	t.Helper()
	find := exec.Command("../tool", "promtool")
	find.Stderr = t.Output()
	if printed, err := exec.Command(strings.TrimSpace(string(must(find.Output()))), args...).CombinedOutput(); err != nil {
		t.Errorf("promtool %s: %v\n%s", args, err, printed)
	}
}

// evaluate runs the alerts over 90 minutes of a sound or a failing cluster, and then the queries.
func evaluate(t *testing.T, failing bool, queries ...expectation) {
	t.Helper()
	test := promTest{Interval: "1m", Queries: queries}
	for _, each := range samples(t) {
		values := each.Sound
		if failing {
			values = cmp.Or(each.Failing, each.Sound)
		}
		test.Series = append(test.Series, inputSeries{each.Series, values})
	}
	file := filepath.Join(t.TempDir(), "test.json")
	content := must(json.Marshal(struct {
		Rules []string   `json:"rule_files"`
		Tests []promTest `json:"tests"`
	}{[]string{must(filepath.Abs(files + "alerts.yaml"))}, []promTest{test}}))
	if err := os.WriteFile(file, content, 0o600); err != nil {
		t.Fatal(err)
	}
	promtool(t, "test", "rules", file)
}

func hasResult(query string) expectation {
	return expectation{"count(" + query + ") > bool 0", "90m", []result{{"{}", 1}}}
}

func TestRulesAreValid(t *testing.T) {
	promtool(t, "check", "rules", "--lint=all", "--lint-fatal", files+"alerts.yaml")
}

func TestNoAlertEverFiresInASoundCluster(t *testing.T) {
	evaluate(t, false, expectation{Expr: `max_over_time(ALERTS{alertstate="firing"}[2h])`, At: "90m"})
}

// Both operator replicas export the same series. One fault must still fire only one alert.
func TestEveryAlertFiresOnceInAFailingCluster(t *testing.T) {
	var queries []expectation
	for _, each := range alerts(t) {
		firing := fmt.Sprintf(`count(ALERTS{alertname=%q, alertstate="firing"})`, each.Alert)
		queries = append(queries, expectation{firing, "90m", []result{{"{}", 1}}})
	}
	evaluate(t, true, queries...)
}

func TestEveryPanelHasData(t *testing.T) {
	var queries []expectation
	for _, query := range dashboardQueries(t) {
		queries = append(queries, hasResult(query))
	}
	evaluate(t, true, queries...)
}
