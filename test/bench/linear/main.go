// Command linear shows how the operator's time and memory grow with the cluster. For each size it fills
// a real API server, with no kubelet, and runs the real operator on it. Run it from the repository's root.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/go-logr/logr"
	controllerlog "sigs.k8s.io/controller-runtime/pkg/log"
)

type options struct {
	operator      string
	routes, paths int
}

func main() {
	var o options
	flag.StringVar(&o.operator, "operator", "bin/berth-operator", "the operator's binary")
	flag.IntVar(&o.routes, "routes", 50, "routes for each claim")
	flag.IntVar(&o.paths, "paths", 1, "routes in each Ingress")
	sizes := flag.String("claims", "250,500,1000", "the sizes to try, in claims")
	flag.Parse()
	controllerlog.SetLogger(logr.Discard())
	if err := run(o, *sizes); err != nil {
		fmt.Fprintln(os.Stderr, "linear:", err)
		os.Exit(1)
	}
}

func run(o options, list string) error {
	var sizes []int
	for text := range strings.SplitSeq(list, ",") {
		size, err := strconv.Atoi(text)
		if err != nil || size < 1 {
			return fmt.Errorf("-claims has %q; list whole numbers, such as 250,500,1000", text)
		}
		sizes = append(sizes, size)
	}
	if slices.Min(sizes) == slices.Max(sizes) {
		return fmt.Errorf("-claims is %q, which cannot show growth; list at least two sizes", list)
	}
	if o.paths < 1 || o.routes < 1 || o.routes%o.paths != 0 {
		return fmt.Errorf("-routes is %d and -paths is %d; make the first a positive multiple of the second", o.routes, o.paths)
	}
	if os.Getenv("KUBEBUILDER_ASSETS") == "" {
		return errors.New("KUBEBUILDER_ASSETS is not set; set it to what test/envtest-assets prints")
	}
	if _, err := os.Stat(o.operator); err != nil {
		return fmt.Errorf("%w; run make build, or set -operator", err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	slices.Sort(sizes)
	var results []result
	for _, claims := range sizes {
		fmt.Fprintf(os.Stderr, "%d claims, %d routes\n", claims, claims*o.routes)
		measured, err := measure(ctx, o, claims)
		if err != nil {
			return fmt.Errorf("with %d claims: %w", claims, err)
		}
		results = append(results, measured)
	}
	fmt.Print(table(results))
	return judge(results)
}
