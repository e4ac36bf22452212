package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/berth-lb/berth/internal/cli/migrate"
)

// This file prints the report of `berth migrate`. A finding here is one fact about the migration, and its outcome says
// whether clients would see the same, see something different, or be blocked.

// printMigration prints the report and the manifests. With -o yaml the report goes to standard error.
func printMigration(command *cobra.Command, output format, report migrate.Report) error {
	out := command.OutOrStdout()
	if output == asJSON {
		return printJSON(out, report)
	}
	manifests, err := takeoverYAML(report)
	if err != nil {
		return failure{err}
	}
	if output == asYAML {
		printOutcomes(command.ErrOrStderr(), report)
	} else {
		printOutcomes(out, report)
		fmt.Fprint(out, "\nThese manifests replace the controller; -o yaml prints only them.\n\n")
	}
	_, err = io.WriteString(out, manifests)
	return asFailure(err)
}

// printOutcomes prints the findings about the whole load balancer, then each Ingress's outcome, and last the
// totals.
func printOutcomes(out io.Writer, report migrate.Report) {
	say := func(format string, values ...any) { fmt.Fprintln(out, printable(fmt.Sprintf(format, values...))) }
	colours := map[migrate.Outcome]colour{migrate.Same: green, migrate.Different: yellow, migrate.Blocked: red}
	labels := map[migrate.Outcome]string{migrate.Same: "note", migrate.Different: "differs", migrate.Blocked: "blocks"}
	list := func(findings []migrate.Finding) {
		for i, finding := range findings {
			if i == maxPrintedProblems {
				say("  %s", andMore(len(findings)-i))
				break
			}
			say("  %s: %s", labels[finding.Outcome], finding.Message)
		}
	}
	c := report.Controller
	claim := report.Manifests.Claim
	say("IngressClass %s goes to claim %s/%s", c.IngressClass, claim.Namespace, claim.Name)
	say("  read: pod %s, Service %s, ConfigMap %s", cmp.Or(c.Pod, "none"), cmp.Or(c.Service, "none"),
		cmp.Or(c.Arguments[migrate.ArgConfigMap], "none"))
	if len(report.Carried) > 0 {
		say("  carried over: %s", strings.Join(report.Carried, ", "))
	}
	list(report.Findings)
	say("")
	for _, each := range report.Ingresses {
		outcome := colours[each.Outcome].paint(out, string(each.Outcome))
		fmt.Fprintf(out, "Ingress %s: %s\n", printable(each.Namespace+"/"+each.Name), outcome)
		list(each.Findings)
	}
	say("")
	say("%d the same, %d different, %d blocked", report.Totals.Same, report.Totals.Different, report.Totals.Blocked)
	if report.Totals.Blocked == 0 && report.Blocks() {
		say("The manifests are not ready to apply; see the lines above that begin with 'blocks'.")
	}
}

// takeoverYAML returns the report's manifests as one YAML file, in the order to apply them.
func takeoverYAML(report migrate.Report) (string, error) {
	m := report.Manifests
	var objects []runtime.Object
	if m.Namespace != nil {
		objects = append(objects, m.Namespace)
	}
	if m.Pool != nil {
		objects = append(objects, m.Pool)
	}
	objects = append(objects, m.Class)
	for _, service := range m.Services {
		objects = append(objects, service)
	}
	var documents []string
	for _, object := range append(objects, m.Claim) {
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
		if err != nil {
			return "", err
		}
		delete(fields, "status")
		document, err := yaml.Marshal(fields)
		if err != nil {
			return "", err
		}
		documents = append(documents, string(document))
	}
	// Blocking findings and required grants become comments, because the file may be applied by someone who never saw
	// the report.
	warning := ""
	for _, finding := range report.Findings {
		if finding.Outcome == migrate.Blocked {
			warning += "# Not ready to apply: " + strings.Join(strings.Fields(printable(finding.Message)), " ") + "\n"
		}
	}
	for _, command := range m.CallGrants {
		warning += "# Run first: " + strings.Join(strings.Fields(printable(command)), " ") + "\n"
	}
	return warning + strings.Join(documents, "---\n"), nil
}
