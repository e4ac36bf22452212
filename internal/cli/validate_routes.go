package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/inspect/preview"
	"github.com/berth-lb/berth/internal/standalone"
	"github.com/berth-lb/berth/internal/standalone/manifest"
)

// This file checks a team's files, whose routes a load balancer serves that is not in the files.

// reachTimeout is how long `berth validate` waits for the API server's first answer.
const reachTimeout = 5 * time.Second

// checkRoutes checks the routes of the files, against the cluster if there is one to ask, and prints the result.
func (v *validateOptions) checkRoutes(ctx context.Context, out io.Writer, set *manifest.Set) error {
	files := preview.Files{Objects: map[objectref.Ref]metav1.Object{}}
	for _, object := range set.Objects {
		files.Objects[object.Key] = object.Value
	}
	var config *rest.Config
	err := errNoCluster
	if !v.offline {
		config, err = v.config()
	}
	var report preview.Report
	heading := "Checked with no cluster, as a shared claim would serve these files."
	switch {
	case errors.Is(err, errNoCluster) && !v.online:
		report, err = preview.Offline(files), nil
	case err == nil:
		heading = "Checked against the cluster at " + config.Host + "."
		report, err = v.askCluster(ctx, files)
	}
	if err != nil {
		if !v.online {
			err = fmt.Errorf("%w; to check the files with no cluster, add --offline", err)
		}
		return failure{err}
	}

	status := standalone.Check(withoutRoutes(set))
	status.Findings = append(status.Findings, locate(report.Findings, set)...)
	fmt.Fprint(out, heading, "\n\n")
	printRoutes(out, report.Routes)
	printFileFindings(out, status)
	for _, each := range report.NotChecked {
		fmt.Fprintln(out, "not checked:", each)
	}
	fmt.Fprintf(out, "%s, %s\n", standalone.Count(len(report.Routes), "route"), standalone.Count(status.ProblemCount(), "problem"))
	if status.ProblemCount() > 0 {
		return errReported
	}
	return nil
}

// askCluster checks files against what is being served. An admin reads the cluster, and a team asks the operator.
func (v *validateOptions) askCluster(ctx context.Context, files preview.Files) (report preview.Report, _ error) {
	api, err := v.client(reachTimeout)
	if err != nil {
		return report, err
	}
	isAdmin, err := v.mayReadCluster(ctx, api)
	if err != nil {
		return report, err
	}
	if isAdmin {
		live, err := v.resolve(ctx)
		if err == nil {
			return preview.Cluster{Objects: live.Snapshot, Resolved: live.Resolution, ForAdmin: true, Now: time.Now()}.Preview(files), nil
		}
		// A deployment tool may have rights to every Secret, but not to nodes or pools.
		if !apierrors.IsForbidden(err) {
			return report, err
		}
	}
	return v.askOperator(ctx, files)
}

// askOperator checks each namespace of the files with a token of that namespace.
func (v *validateOptions) askOperator(ctx context.Context, files preview.Files) (report preview.Report, _ error) {
	namespaces := map[string]bool{}
	for ref := range files.Objects {
		namespaces[ref.Namespace] = true
	}
	delete(namespaces, "")
	for _, namespace := range slices.Sorted(maps.Keys(namespaces)) {
		teamClient, err := v.teamClient(namespace)
		if err != nil {
			return report, err
		}
		answer, err := teamClient.Validate(ctx, files)
		if err != nil {
			return report, err
		}
		report.Merge(answer)
	}
	local := preview.Report{Findings: preview.ContentFindings(files)}
	if len(namespaces) > 1 {
		local.NotChecked = []string{"conflicts and references between the files' namespaces, since each was checked alone"}
	}
	report.Merge(local)
	return report, nil
}

// withoutRoutes returns the set with only its cluster-wide objects, such as pools, which standalone.Check can judge alone.
func withoutRoutes(set *manifest.Set) *manifest.Set {
	objects := slices.DeleteFunc(slices.Clone(set.Objects), func(object manifest.Object) bool { return object.Key.Namespace != "" })
	return &manifest.Set{Objects: objects, Findings: set.Findings, Files: set.Files}
}

// locate gives each finding its object's file and line. The findings about live objects come last.
func locate(findings []preview.Finding, set *manifest.Set) []standalone.Finding {
	byObject := map[objectref.Ref][]preview.Finding{}
	for _, each := range findings {
		byObject[each.Object] = append(byObject[each.Object], each)
	}
	var located []standalone.Finding
	add := func(object objectref.Ref, at manifest.Position) {
		for _, each := range byObject[object] {
			found := manifest.Finding{At: at, Cause: each.Cause, Remedy: each.Remedy, Notice: each.Notice}
			located = append(located, standalone.Finding{Finding: found, Subject: object.String()})
		}
		delete(byObject, object)
	}
	for _, object := range set.Objects {
		add(object.Key, object.At)
	}
	for _, each := range findings {
		add(each.Object, manifest.Position{File: "(cluster)"})
	}
	return located
}

// printRoutes prints each object with its routes, which must be sorted.
func printRoutes(out io.Writer, routes []preview.Route) {
	for i, route := range routes {
		if i == 0 || routes[i-1].Object != route.Object {
			fmt.Fprintln(out, route.Object)
		}
		if route.Closed {
			route.Match += " (closed)"
		}
		fmt.Fprintln(out, " ", route.Match)
	}
	if len(routes) > 0 {
		fmt.Fprintln(out)
	}
}
