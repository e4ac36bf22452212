//go:build e2e && verify

package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/berth-lb/berth/test/onlab"
)

// prometheus is a real Prometheus that scrapes the lab, and evaluates the shipped alerts.
type prometheus struct {
	*cluster
	address string
}

// startPrometheus runs Prometheus with the scrape jobs of docs/guides/monitoring.md until the test ends. It runs in the
// network of node1, because the LAN's client has no route to pods.
func (c *cluster) startPrometheus() prometheus {
	c.t.Helper()
	folder := c.t.TempDir()
	write := func(name, content string) string {
		path := filepath.Join(folder, name)
		must(c.t, os.WriteFile(path, []byte(content), 0o600))
		return path
	}
	root, err := filepath.Abs(repoRoot)
	must(c.t, err)
	guide, err := os.ReadFile(root + "/docs/guides/monitoring.md")
	must(c.t, err)
	_, jobs, _ := strings.Cut(string(guide), "```yaml\nscrape_configs:\n")
	jobs, _, _ = strings.Cut(jobs, "```")
	jobs = strings.NewReplacer(
		"/etc/prometheus/secrets/berth-metrics/token", write("token", c.metricsToken()),
		"- role: pod\n", "- role: pod\n        kubeconfig_file: "+onlab.File("kubeconfig")+"\n",
	).Replace(jobs)
	settings, err := yaml.Marshal(map[string]any{
		"global":     map[string]string{"scrape_interval": "5s", "evaluation_interval": "5s"},
		"rule_files": []string{root + "/deploy/chart/files/monitoring/alerts.yaml"},
	})
	must(c.t, err)

	p := prometheus{c, net.JoinHostPort("198.18.0.11", "19090")}
	printed := strings.Fields(c.run("test/tool", "prometheus"))
	command := exec.CommandContext(c.t.Context(), "ip", "netns", "exec", "lab-node1", printed[len(printed)-1],
		"--config.file", write("prometheus.yaml", string(settings)+"scrape_configs:\n"+jobs),
		"--storage.tsdb.path", filepath.Join(folder, "data"), "--web.listen-address", p.address, "--log.level", "error")
	command.Stderr = c.t.Output()
	must(c.t, command.Start())
	c.t.Cleanup(func() { _ = command.Wait() }) // The end of the test's context has killed it.
	p.await("both operators to be scraped", `count(berth_operator_in_touch == 1) == 2`)
	return p
}

// query returns the labels of each series in the result.
func (p prometheus) query(query string) ([]map[string]string, error) {
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 30 * time.Second}
	response, err := client.PostForm("http://"+p.address+"/api/v1/query", url.Values{"query": {query}})
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var answer struct {
		Error string
		Data  struct {
			Result []struct{ Metric map[string]string }
		}
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
		return nil, err
	}
	if answer.Error != "" {
		return nil, fmt.Errorf("%s: %s", query, answer.Error)
	}
	var series []map[string]string
	for _, each := range answer.Data.Result {
		series = append(series, each.Metric)
	}
	return series, nil
}

// await waits until a query has a result.
func (p prometheus) await(what, query string) {
	p.t.Helper()
	eventually(p.t, what, func() error {
		series, err := p.query(query)
		if err == nil && len(series) == 0 {
			return fmt.Errorf("%s has no result", query)
		}
		return err
	})
}
