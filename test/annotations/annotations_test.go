//go:build linux

package annotations

import (
	"crypto/tls"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/berth-lb/berth/internal/control/translate/annotations"
)

// probe sends requests through a rig, and reports whether they had the expected outcome. Some probes only prepare the next one.
type probe func(*rig) bool

// effect is a test case for annotations. Its probe must pass with all of the annotations.
// A star before an annotation's name marks it as tested: the probe must fail if that annotation is left out.
type effect struct {
	manifest
	compatible bool
	// older is a second, older Ingress, or nil.
	older *manifest
	works probe
}

// on returns the effect of some annotations on the default manifest.
func on(annotations string, works probe) effect {
	return effect{manifest: manifest{annotations: annotations}, works: works}
}

func (e effect) to(service string) effect {
	e.service = service
	return e
}

func (e effect) at(path string) effect {
	e.path = path
	return e
}

func (e effect) withTLS() effect {
	e.tls = true
	return e
}

func (e effect) withCompatibility() effect {
	e.compatible = true
	return e
}

func (e effect) withOlder(m manifest) effect {
	e.older = &m
	return e
}

func TestEachAnnotationHasItsEffect(t *testing.T) {
	run, wait := parallelSubtests(t)
	defer wait()
	var covered []string
	for _, e := range slices.Concat(accessEffects(), rewritingEffects(), forwardingEffects(), balancingEffects()) {
		var marked []string
		pairs := strings.Split(e.annotations, " | ")
		for i, pair := range pairs {
			if rest, starred := strings.CutPrefix(pair, "*"); starred {
				name, _, _ := strings.Cut(rest, "=")
				marked = append(marked, name)
				pairs[i] = rest
			}
		}
		e.annotations = strings.Join(pairs, " | ")
		covered = append(covered, marked...)
		manifests := []manifest{e.manifest}
		if e.older != nil {
			manifests = []manifest{*e.older, e.manifest}
		}
		run("with "+strings.Join(marked, ","), func(t *testing.T) {
			if r := newRig(t, e.compatible, nil, "", manifests...); len(r.faults) > 0 || !e.works(r) {
				t.Errorf("%s has no effect; faults: %v", e.annotations, r.faults)
			}
		})
		for _, name := range marked {
			run("without "+name, func(t *testing.T) {
				r := newRig(t, e.compatible, nil, name, manifests...)
				r.timeout = shortTimeout
				if e.works(r) {
					t.Errorf("the check passes without %s", name)
				}
			})
		}
	}
	for _, a := range annotations.Catalogue() {
		if (a.Status == annotations.Supported) != slices.Contains(covered, a.Name) {
			t.Errorf("%s is %s; each supported annotation, and no other, needs a case", a.Name, a.Status)
		}
	}
}

const httpsURL = "https://shop.test/"

func status(want int, url string, headers ...string) probe {
	return func(r *rig) bool { return r.get(url, headers...).status == want }
}

// redirects checks a response's status and Location, which are written as in "302 /app".
func redirects(url, want string) probe {
	return func(r *rig) bool { return r.get(url).redirect() == want }
}

func respondsWithHeader(name, part string, headers ...string) probe {
	return func(r *rig) bool { return strings.Contains(r.get("/", headers...).header.Get(name), part) }
}

func backendGetsHeader(url, name, want string) probe {
	return func(r *rig) bool { return r.get(url).Header.Get(name) == want }
}

// reaches checks the name of the backend that answers.
func reaches(url, name string, headers ...string) probe {
	return func(r *rig) bool { return r.get(url, headers...).Name == name }
}

func rewrites(url, target string) probe {
	return func(r *rig) bool { return r.get(url).Target == target }
}

// all runs the probes in order, and stops at the first that fails.
func all(probes ...probe) probe {
	return func(r *rig) bool { return !slices.ContainsFunc(probes, func(p probe) bool { return !p(r) }) }
}

func authGetsHeader(name, want string) probe {
	return func(r *rig) bool { return r.get("/").status == 200 && r.next(r.authRequests).Header.Get(name) == want }
}

// useShortChain and useLongChain choose the certificate that the client shows from now on.
func useShortChain(r *rig) bool {
	r.tls.Certificates = []tls.Certificate{r.shortChain}
	return true
}

func useLongChain(r *rig) bool {
	r.tls.Certificates = []tls.Certificate{r.longChain}
	return true
}

// admits checks how many of 60 requests reach the backend.
func admits(least, most int) probe {
	return func(r *rig) bool {
		n := r.countAnswers()["app"]
		return n >= least && n <= most
	}
}

// endless is a request body that never ends.
type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

// posts checks the status of the response to a POST of the given size.
func posts(size, want int) probe {
	return func(r *rig) bool {
		return r.send(http.MethodPost, "/", strings.NewReader(strings.Repeat("x", size)), "Expect: 100-continue").status == want
	}
}
