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
		printVerdicts(command.ErrOrStderr(), report)
	} else {
		printVerdicts(out, report)
		fmt.Fprint(out, "\nThese take over; -o yaml prints them alone.\n\n")
	}
	_, err = io.WriteString(out, manifests)
	return asFailure(err)
}

func printVerdicts(out io.Writer, report migrate.Report) {
	say := func(format string, values ...any) { fmt.Fprintln(out, printable(fmt.Sprintf(format, values...))) }
	colours := map[migrate.Verdict]colour{migrate.Same: green, migrate.Different: yellow, migrate.Blocked: red}
	list := func(findings []migrate.Finding) {
		for _, finding := range findings {
			label := map[migrate.Verdict]string{migrate.Same: "note", migrate.Different: "differs", migrate.Blocked: "blocks"}[finding.Verdict]
			say("  %s: %s", label, finding.Message)
		}
	}
	c, claim := report.Controller, report.Manifests.Claim
	say("IngressClass %s goes to claim %s/%s", c.IngressClass, claim.Namespace, claim.Name)
	say("  read: pod %s, Service %s, ConfigMap %s", cmp.Or(c.Pod, "none"), cmp.Or(c.Service, "none"), cmp.Or(c.Arguments[migrate.ArgConfigMap], "none"))
	if len(report.Carried) > 0 {
		say("  carried over: %s", strings.Join(report.Carried, ", "))
	}
	list(report.Findings)
	say("")
	for _, each := range report.Ingresses {
		fmt.Fprintf(out, "Ingress %s: %s\n", printable(each.Namespace+"/"+each.Name), colours[each.Verdict].paint(out, string(each.Verdict)))
		list(each.Findings)
	}
	say("")
	say("%d the same, %d different, %d blocked", report.Totals.Same, report.Totals.Different, report.Totals.Blocked)
	if report.Totals.Blocked == 0 && report.Blocks() {
		say("The manifests are not ready to apply; see what blocks, above.")
	}
}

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
	// The file may be applied by someone who never saw the report.
	warning := ""
	for _, finding := range report.Findings {
		if finding.Verdict == migrate.Blocked {
			warning += "# Not ready to apply: " + strings.Join(strings.Fields(printable(finding.Message)), " ") + "\n"
		}
	}
	for _, command := range m.CallGrants {
		warning += "# Run first: " + strings.Join(strings.Fields(printable(command)), " ") + "\n"
	}
	return warning + strings.Join(documents, "---\n"), nil
}
