//go:build linux

package main

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"text/template"
	"time"

	"github.com/berth-lb/berth/test/bench/rig"
	"github.com/berth-lb/berth/test/onlab"
)

const (
	benchNamespace = "bench"
	// measuredClaim is the claim whose holder is cut, and overloadedClaim the one with 50m proxies.
	measuredClaim   = "web"
	overloadedClaim = "small"
	// bulkServices are dual-stack, so each has two addresses.
	bulkServices = 50
)

//go:embed templates
var templates embed.FS

// addressCase is one row of the results. It gives Berth and keepalived the same number and kind of addresses.
type addressCase struct {
	name              string
	berth, keepalived []netip.Addr
}

func v4(host int) netip.Addr { return netip.AddrFrom4([4]byte{198, 18, 0, byte(host)}) }
func v6(host int) netip.Addr { return netip.MustParseAddr(fmt.Sprintf("fd18::%d", host)) }

// dualStack lists an IPv4 and an IPv6 address for each of count hosts.
func dualStack(first, count int) []netip.Addr {
	var addresses []netip.Addr
	for host := first; host < first+count; host++ {
		addresses = append(addresses, v4(host), v6(host))
	}
	return addresses
}

// addressCases must agree with the pool and the claim in templates/workload.yaml.
func addressCases() []addressCase {
	return []addressCase{
		{name: "IPv4", berth: []netip.Addr{v4(140)}, keepalived: []netip.Addr{v4(40)}},
		{name: "IPv6", berth: []netip.Addr{v6(140)}, keepalived: []netip.Addr{v6(40)}},
		{name: "Last of 100", berth: dualStack(150, bulkServices), keepalived: dualStack(50, bulkServices)},
	}
}

func (b *bench) addresses() (berth, keepalived []netip.Addr) {
	for _, c := range b.cases {
		berth, keepalived = append(berth, c.berth...), append(keepalived, c.keepalived...)
	}
	return berth, keepalived
}

func (b *bench) setUp(ctx context.Context) error {
	rival, err := rig.Output(ctx, "keepalived", "--version")
	if err != nil {
		return err
	}
	rival, _, _ = strings.Cut(rival, "\n")
	b.Progress("%d cores, %s; installing Berth", runtime.NumCPU(), rival)
	// The cordon puts the operators on node3, so that no cut waits for a new leader.
	err = rig.Kubectl(ctx,
		"cordon node1 node2",
		"apply -f deploy/install.yaml",
		"--namespace berth-system rollout status deployment/berth-operator",
		"uncordon node1 node2",
		"label nodes node1 node2 bench=edge",
	)
	if err != nil {
		return err
	}

	b.Progress("creating a claim and %d Services", bulkServices)
	var workload struct{ Services, Keepalived []string }
	for i := range bulkServices {
		bulk := b.cases[len(b.cases)-1].berth
		workload.Services = append(workload.Services, fmt.Sprintf("%s,%s", bulk[2*i], bulk[2*i+1]))
	}
	_, keepalived := b.addresses()
	for _, address := range keepalived {
		workload.Keepalived = append(workload.Keepalived, address.String())
	}
	if err := create(ctx, "workload.yaml", workload); err != nil {
		return err
	}
	for _, n := range edgeNodes() {
		if err := b.prepare(ctx, n, time.Time{}); err != nil {
			return err
		}
	}
	return nil
}

// render writes one of the templates to a file.
func render[Values any](file, name string, values Values) error {
	parsed, err := template.ParseFS(templates, "templates/"+name)
	if err != nil {
		return err
	}
	out, err := os.Create(file)
	if err != nil {
		return err
	}
	return errors.Join(parsed.Execute(out, values), out.Close())
}

// create makes the objects of one of the templates.
func create[Values any](ctx context.Context, name string, values Values) error {
	file := onlab.File(name)
	if err := render(file, name, values); err != nil {
		return err
	}
	return rig.Execute(ctx, "kubectl", "create", "-f", file)
}
