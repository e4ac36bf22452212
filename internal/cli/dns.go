package cli

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/berth-lb/berth/internal/inspect/explain"
)

func dnsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "dns",
		Short: "Print hosts-file lines or zone records for what is served",
		Long: `Print a record for each host that a load balancer serves, and for each name in a claim's
certificateNames. All namespaces are included unless -n names one. No DNS server is changed.

It exits with 1 if two load balancers serve the same name.`,
		Example: `  berth dns
  berth dns --format zone --zone example.com --ttl 60
  berth dns -f examples/standalone`,
		Args: cobra.NoArgs,
	}
	objectSource := addSourceFlags(command)
	output := addOutputFlag(command)
	flags := command.Flags()
	flags.Lookup("namespace").Usage = "only the names of the claims and Ingresses in namespace `NAME`"
	lineFormat := flags.String("format", "hosts", "`FORMAT` of the lines: hosts or zone")
	zone := flags.String("zone", "", "only the names in the zone `ORIGIN`; zone records are then relative to it")
	ttl := flags.Uint32("ttl", 300, "time to live of zone records, in `SECONDS`")
	completeFlag(command, "format", "hosts", "zone")
	command.RunE = func(command *cobra.Command, _ []string) error {
		origin := strings.TrimSuffix(strings.ToLower(*zone), ".")
		switch {
		case *lineFormat != "hosts" && *lineFormat != "zone":
			return fmt.Errorf("--format %q is not known; write hosts or zone", *lineFormat)
		case *zone != "" && len(validation.IsDNS1123Subdomain(origin)) > 0:
			return fmt.Errorf("--zone %q is not a DNS name; write one such as example.com", *zone)
		case *ttl > math.MaxInt32:
			return fmt.Errorf("--ttl %d is more than DNS allows; write at most %d", *ttl, math.MaxInt32)
		case flags.Changed("ttl") && *lineFormat != "zone":
			return errors.New("--ttl is for zone records; add --format zone")
		}
		loaded, err := objectSource.read(command)
		if err != nil {
			return err
		}
		in := explain.NewInput(loaded.Snapshot, loaded.Resolution, nil, time.Now())
		recordSet := explain.Records(in, flags.Lookup("namespace").Value.String())
		if origin != "" {
			recordSet = recordSet.InZone(origin)
		}
		if *output == asJSON {
			err = printJSON(command.OutOrStdout(), recordSet)
		} else {
			lines := recordSet.HostsLines()
			if *lineFormat == "zone" {
				lines = recordSet.ZoneLines(origin, *ttl)
			}
			for _, line := range lines {
				fmt.Fprintln(command.OutOrStdout(), printable(line))
			}
		}
		if len(recordSet.Records) == 0 {
			fmt.Fprintln(command.ErrOrStderr(), "no records: found no served host or certificateNames entry; check -n and --zone")
		}
		if printProblems(command.ErrOrStderr(), recordSet.Conflicts) {
			err = errReported
		}
		return err
	}
	return command
}
