//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/test/bench/rig"
)

const (
	// routeNamespaces spreads the Ingresses, for a controller that looks through a namespace for each Service's slices.
	routeNamespaces = 50

	speedupTarget  = 50
	growthTarget   = 2
	proxyTarget    = 50 * mebibyte
	operatorTarget = 200 * mebibyte
)

type contender string

const (
	berth       contender = "Berth"
	traefik     contender = "Traefik"
	unthrottled contender = "Traefik, throttle off"
)

// turn is one contender with one number of Ingresses.
type turn struct {
	who       contender
	ingresses int
}

type result struct {
	timing
	// peak is that of the process that serves.
	peak size
}

type turns map[turn]result

// sharedRouteSet is one claim that serves many namespaces, with all that must exist before its routes.
func sharedRouteSet() (*routeSet, []client.Object) {
	s := &routeSet{claim: client.ObjectKey{Namespace: "edge", Name: "web"}}
	class := &berthv1.LoadBalancerClass{
		ObjectMeta: metav1.ObjectMeta{Name: "shared"},
		Spec:       berthv1.LoadBalancerClassSpec{Provider: berthv1.ProviderBuiltin, AllowSharing: true},
	}
	claim, labels := s.newClaim(), map[string]string{"bench.test/served-by": "edge"}
	claim.Spec.ClassName, claim.Spec.IngressNamespaces = class.Name, &metav1.LabelSelector{MatchLabels: labels}
	objects := []client.Object{class, namespace(s.claim.Namespace)}
	for i := range routeNamespaces {
		served := namespace(fmt.Sprint("apps-", i))
		served.Labels = labels
		objects, s.namespaces = append(objects, served), append(s.namespaces, served.Name)
	}
	return s, append(objects, claim)
}

// measureChanges times changes with few and with many Ingresses.
// Traefik runs first and last, so that the same Berth processes serve both sizes.
func (b *bench) measureChanges(ctx context.Context) error {
	got := turns{}
	s, objects := sharedRouteSet()
	if b.withTraefik {
		objects = append(objects, traefikInstall()...)
	}
	if err := b.scaleOperators(ctx, 0); err != nil {
		return err
	}
	if err := createAll(ctx, b, objects...); err != nil {
		return err
	}
	if err := b.factory.grow(ctx, s, b.few); err != nil {
		return err
	}
	if b.withTraefik {
		if err := b.timeTraefik(ctx, s, got); err != nil {
			return err
		}
	}
	if err := b.timeBerth(ctx, s, got); err != nil {
		return err
	}
	if err := b.judgeMemory(ctx, s); err != nil {
		return err
	}
	// What has been measured is reported even if Traefik then fails.
	var err error
	if b.withTraefik {
		err = b.scaleOperators(ctx, 0)
		if err == nil {
			err = errors.Join(b.timeTraefik(ctx, s, got), b.scaleOperators(ctx, shippedReplicas))
		}
	}
	fmt.Printf("\n%s\n", got.table(b.few, b.many))
	for _, each := range got.findings(b.few, b.many) {
		b.judge(each.met, "%s", each.text)
	}
	if !b.withTraefik {
		fmt.Print("Not measured: Berth against Traefik\n\n")
	}
	return err
}

func (b *bench) timeBerth(ctx context.Context, s *routeSet, got turns) error {
	if err := b.scaleOperators(ctx, shippedReplicas); err != nil {
		return err
	}
	if err := b.awaitClaims(ctx, shippedReplicas, s); err != nil {
		return err
	}
	for _, total := range []int{b.few, b.many} {
		began := time.Now()
		if err := b.factory.grow(ctx, s, total); err != nil {
			return err
		}
		b.Progress("%d Ingresses exist after %.0f s", total, time.Since(began).Seconds())
		if err := b.awaitServed(ctx, s); err != nil {
			return err
		}
		b.Progress("all have their status and answer after %.0f s", time.Since(began).Seconds())
		if err := b.takeTurn(ctx, berth, s, proxiesIn(s.claim.Namespace), got); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) takeTurn(ctx context.Context, who contender, s *routeSet, serving podSet, got turns) error {
	timed, err := b.factory.timeBoth(ctx, s, pace{b.samples, b.pause, b.seriesTime}, b.settle)
	if err != nil {
		return err
	}
	peak, err := b.peak(ctx, serving)
	if err != nil {
		return err
	}
	got[turn{who, len(s.routes)}] = result{timed, peak}
	b.Progress("%s, %d Ingresses: %s; peak RSS %s", who, len(s.routes), timed, peak)
	return nil
}

// judgeMemory checks the peak memory of operators and proxies against the targets.
// It also restarts the operators, which then list everything and send each proxy a whole table.
func (b *bench) judgeMemory(ctx context.Context, s *routeSet) error {
	grown, err := b.peak(ctx, component("operator"))
	if err != nil {
		return err
	}
	if err := b.restartOperators(ctx, s); err != nil {
		return err
	}
	if err := b.settle(ctx); err != nil {
		return err
	}
	restarted, operatorErr := b.peak(ctx, component("operator"))
	proxy, proxyErr := b.peak(ctx, proxiesIn(s.claim.Namespace))
	if err := errors.Join(operatorErr, proxyErr); err != nil {
		return err
	}
	fmt.Println()
	b.judge(proxy <= proxyTarget, "with %d Ingresses a proxy's peak RSS is %s; the target is at most %s", b.many, proxy, proxyTarget)
	b.judge(max(grown, restarted) <= operatorTarget,
		"with %d Ingresses an operator's peak RSS is %s, and %s after a restart; the target is at most %s",
		b.many, grown, restarted, operatorTarget)
	return nil
}

// table is Markdown, as docs/performance.md has it.
func (t turns) table(sizes ...int) string {
	var text strings.Builder
	text.WriteString("| Controller | Ingresses | New route, median | Changed endpoint, median | API write alone, median " +
		"| Peak RSS of a proxy |\n|---|---|---|---|---|---|\n")
	for _, who := range []contender{berth, traefik, unthrottled} {
		for _, ingresses := range sizes {
			if got, taken := t[turn{who, ingresses}]; taken {
				written := rig.Median(slices.Concat(got.routes.written, got.endpoints.written))
				fmt.Fprintf(&text, "| %s | %d | %s | %s | %s ms | %s |\n", who, ingresses, got.routes, got.endpoints, millis(written), got.peak)
			}
		}
	}
	return text.String()
}

type finding struct {
	met  bool
	text string
}

// findings compares each kind of change with its targets.
// It leaves out the comparison with Traefik if Traefik was not measured.
func (t turns) findings(few, many int) []finding {
	var found []finding
	for _, kind := range []struct {
		name string
		of   func(result) series
	}{
		{"a new route", func(r result) series { return r.routes }},
		{"a changed endpoint", func(r result) series { return r.endpoints }},
	} {
		ours, small := kind.of(t[turn{berth, many}]).median(), kind.of(t[turn{berth, few}]).median()
		lead := fmt.Sprintf("with %d Ingresses %s takes %s ms", many, kind.name, millis(ours))
		found = append(found, finding{ours <= growthTarget*small,
			fmt.Sprintf("%s, %.2f times as long as with %d; the target is at most %d", lead, ours.Seconds()/small.Seconds(), few, growthTarget)})
		stock, taken := t[turn{traefik, many}]
		if !taken {
			continue
		}
		theirs := kind.of(stock).median()
		text := fmt.Sprintf("%s, 1/%.1f of Traefik's default time", lead, theirs.Seconds()/ours.Seconds())
		if off, taken := t[turn{unthrottled, many}]; taken {
			text += fmt.Sprintf(" (and 1/%.1f of its time with the throttle off)", kind.of(off).median().Seconds()/ours.Seconds())
		}
		found = append(found, finding{speedupTarget*ours <= theirs, fmt.Sprintf("%s; the target is at most 1/%d", text, speedupTarget)})
	}
	return found
}
