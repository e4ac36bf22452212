package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/wait"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/inspect/overview"
	"github.com/berth-lb/berth/internal/standalone"
)

func statusCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "status [CLAIM | gateway/NAME]",
		Short: "Show load balancers from address to pod, as a tree",
		Long: `Show each load balancer that serves a namespace, with its addresses, holders, proxies,
listeners, Ingresses, Gateways and endpoints. Each route has its requests a second, its share
of errors and its latency, and the cause and the remedy if it fails. Of another namespace's
load balancer, only this namespace's routes are shown.

The role edit in one namespace is enough. The role view is enough for all but traffic and
other namespaces' load balancers. The exit code is 1 if a claim or Gateway that is shown
is not ready.`,
		Example: `  berth status -n shop
  berth status -n shop --watch
  berth status shop/web
  berth status -A -o json`,
		Args: cobra.MaximumNArgs(1),
	}
	c := addClusterFlags(command)
	output := addOutputFlag(command)
	everywhere := command.Flags().BoolP("all-namespaces", "A", false, "show every namespace, and the pools")
	watch := command.Flags().BoolP("watch", "w", false, "print the status again every two seconds, until Ctrl-C")
	command.ValidArgsFunction = c.completeClaims
	command.RunE = func(command *cobra.Command, args []string) error {
		namespace := c.namespace()
		var name string
		var isGateway bool
		switch {
		case len(args) == 1 && *everywhere:
			return errors.New("-A cannot be used with a claim's name; write NAMESPACE/CLAIM without -A, or leave the claim out")
		case len(args) == 1:
			var key types.NamespacedName
			key, isGateway = c.ownerKey(args[0])
			namespace, name = key.Namespace, key.Name
			if namespace == "" || name == "" {
				return fmt.Errorf("%q names no claim; write CLAIM or NAMESPACE/CLAIM", args[0])
			}
		case *everywhere:
			namespace = ""
		}
		query := statusQuery{cluster: c, namespace: namespace, name: name, isGateway: isGateway, output: *output}
		if *watch {
			return query.watch(command)
		}
		return query.print(command.Context(), command.OutOrStdout(), command.ErrOrStderr())
	}
	return command
}

// statusQuery is what the user asked `berth status` for. An empty namespace means all, and an empty name means any.
type statusQuery struct {
	*cluster
	namespace, name string
	isGateway       bool
	output          format
}

// print reads the status once, and prints it.
func (q statusQuery) print(ctx context.Context, out, notes io.Writer) error {
	view, guestOf, err := readOverview(ctx, q.cluster, q.namespace)
	if err != nil {
		return failure{err}
	}
	if q.namespace != "" {
		q.narrow(&view, guestOf)
	}
	if q.isGateway && len(view.ClasslessGateways) > 0 {
		return failure{errors.New(view.ClasslessGateways[0].Message)}
	}
	if q.isGateway && len(view.LoadBalancers) == 0 {
		return failure{
			fmt.Errorf("namespace %q has no Gateway %q that Berth serves and you may read; check -n, and its gatewayClassName",
				q.namespace, q.name),
		}
	}
	if q.name != "" && len(view.LoadBalancers) == 0 {
		return failure{fmt.Errorf("namespace %q has no claim %q; check -n, or make it with `berth claim`", q.namespace, q.name)}
	}
	notReady := slices.ContainsFunc(view.LoadBalancers, func(b overview.LoadBalancer) bool {
		return (b.Kind == berthv1.KindLoadBalancerClaim || b.Kind == berthv1.KindGateway) && !b.Ready
	})
	// Success with an empty answer would tell a team on a shared claim that all is well.
	seesNothing := len(view.LoadBalancers) == 0 && view.UnseenRoutes > 0
	return printResult(out, q.output, view, func() {
		printStatus(out, view)
		for _, each := range view.ClasslessGateways {
			fmt.Fprintln(notes, "note:", printable(each.Message))
		}
		switch {
		case view.UnseenRoutes > 0:
			fmt.Fprintf(notes, "note: cannot show %s that another namespace's load balancer may serve: %s\n",
				standalone.Count(view.UnseenRoutes, "route"), printable(view.TrafficUnread))
		case slices.ContainsFunc(view.LoadBalancers, func(b overview.LoadBalancer) bool { return len(b.Proxies)+len(b.Gateways) > 0 }):
			noteUnreadTraffic(notes, view.TrafficUnread)
		case len(view.LoadBalancers)+len(view.Unserved) == 0:
			fmt.Fprintln(notes, "no load balancer found; try -n NAMESPACE or -A, or create one with `berth claim NAME`")
		}
	}, notReady || seesNothing)
}

// watch prints the status after each report of the proxies, until the user interrupts it. On a terminal, each status
// replaces the last. An error is printed in place of the status, because an outage is when a user watches.
func (q statusQuery) watch(command *cobra.Command) error {
	ctx, release := signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM)
	defer release()
	watching := &watchingReader{}
	q.readSnapshot = watching.read
	defer watching.stop()
	out := command.OutOrStdout()
	for isFirst := true; isFirst || wait.For(ctx, trafficapi.Interval); isFirst = false {
		screen := &screenBuffer{terminal: out}
		notes := command.ErrOrStderr()
		if q.output == asText {
			notes = screen
			screen.printHeading(time.Now())
		}
		err := q.print(ctx, screen, notes)
		failed := err != nil && !errors.Is(err, errReported)
		switch {
		case ctx.Err() != nil:
			return nil
		case failed && isFirst:
			return err
		case failed:
			watching.stop() // After an outage the watches would lag, and old objects would be shown as current.
			fmt.Fprintln(notes, "berth:", printable(err.Error()))
		}
		if _, err := screen.WriteTo(out); err != nil {
			return failure{err}
		}
	}
	return nil
}

// screenBuffer collects one status of --watch, so that the screen is never half drawn.
type screenBuffer struct {
	bytes.Buffer
	// terminal is where the buffer will be written. Colours are used if it is a terminal.
	terminal io.Writer
}

func (s *screenBuffer) printHeading(now time.Time) {
	if isTerminal(s.terminal) {
		const homeAndClear = "\x1b[H\x1b[2J"
		s.WriteString(homeAndClear)
	}
	fmt.Fprintln(s, "---", now.Format(time.TimeOnly))
}

// narrow removes the pools, and everything that does not serve the namespace. If a name is given, it keeps only the
// load balancer of that claim or Gateway. guestOf is a result of readOverview.
func (q statusQuery) narrow(view *overview.Overview, guestOf []overview.LoadBalancer) {
	view.Pools = []overview.Pool{}
	view.LoadBalancers = slices.DeleteFunc(view.LoadBalancers, func(b overview.LoadBalancer) bool {
		if b.Namespace != q.namespace {
			return true
		}
		if q.isGateway {
			return !slices.ContainsFunc(b.Gateways, func(g overview.Gateway) bool { return g.Name == q.name })
		}
		isNamed := b.Name == q.name && b.Kind == berthv1.KindLoadBalancerClaim
		return q.name != "" && !isNamed
	})
	view.ClasslessGateways = slices.DeleteFunc(view.ClasslessGateways, func(g overview.ClasslessGateway) bool {
		isNamed := q.isGateway && g.Name == q.name
		return g.Namespace != q.namespace || q.name != "" && !isNamed
	})
	view.Unserved = slices.DeleteFunc(view.Unserved, func(u overview.Unserved) bool { return u.Namespace != q.namespace || q.name != "" })
	if q.name == "" {
		view.LoadBalancers = append(view.LoadBalancers, guestOf...)
	} else {
		view.UnseenRoutes = 0
	}
}
