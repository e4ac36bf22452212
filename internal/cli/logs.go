package cli

import (
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/berth-lb/berth/internal/inspect/logs"
)

func logsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "logs [CLAIM | gateway/NAME]",
		Short: "Print the proxies' logs of a claim or Gateway, or of a namespace's routes",
		Long: `Print the log of each of a claim's proxies, with the pod's name before each line.
You need only the role edit or admin in the claim's namespace. If your own request is
forbidden, it is sent again as that namespace's ServiceAccount berth-logs.

With no claim, print only the lines about the namespace's own Ingresses and routes,
from every load balancer that serves them. Use this on a shared claim.`,
		Example: `  berth logs -n blog -f
  berth logs -n blog --route ingress/blog --tail 20
  berth logs web -n shop --tail 20
  berth logs shop/web -f`,
		Args: cobra.MaximumNArgs(1),
	}
	var options logs.Options
	c := addClusterFlags(command)
	flags := command.Flags()
	command.ValidArgsFunction = c.completeClaims
	flags.BoolVarP(&options.Follow, "follow", "f", false, "keep printing new lines, including those of proxies that start later")
	flags.Int64Var(&options.Tail, "tail", -1, "start with the last `N` lines of each proxy; -1 is all")
	flags.DurationVar(&options.Since, "since", 0, "leave out lines older than `DURATION`, such as 10m")
	flags.BoolVarP(&options.Previous, "previous", "p", false, "print the log from before each proxy's last restart")
	route := flags.String("route", "", "print only the lines about the namespace's `KIND/NAME`, such as ingress/store")
	command.RunE = func(command *cobra.Command, args []string) error {
		if len(args) == 1 {
			options.Claim, options.Gateway = c.ownerKey(args[0])
		} else {
			options.Claim.Namespace = c.namespace()
			teamClient, err := c.teamClient(c.namespace())
			if err != nil {
				return failure{err}
			}
			options.Team = teamClient
		}
		if *route != "" {
			var err error
			options.Route, err = logs.ParseRoute(*route, c.namespace())
			if err != nil {
				return fmt.Errorf("--route %w", err)
			}
		}
		options.BerthNamespace = c.berthNamespace
		if err := options.Validate(); err != nil {
			return err
		}
		config, err := c.config()
		if err != nil {
			return failure{err}
		}
		api, err := newClient(config)
		if err != nil {
			return failure{err}
		}
		var printing sync.Mutex
		printLine := func(pod, text string) {
			printing.Lock()
			defer printing.Unlock()
			fmt.Fprintf(command.OutOrStdout(), "[%s] %s\n", printable(pod), printable(strings.ReplaceAll(text, "\t", " ")))
		}
		printNotice := func(text string) {
			printing.Lock()
			defer printing.Unlock()
			fmt.Fprintln(command.ErrOrStderr(), printable(text))
		}
		reader := logs.Reader{Options: options, API: api, Config: config, Line: printLine, Notice: printNotice}
		if err := reader.Run(command.Context()); err != nil {
			return failure{errors.New(printable(err.Error()))}
		}
		return nil
	}
	return command
}
