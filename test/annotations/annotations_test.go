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

type probe func(*rig) bool

// effect holds with all of its annotations, and fails without any one that is marked with a star.
type effect struct {
	manifest
	compatible bool
	// main is an older Ingress beside it.
	main  *manifest
	holds probe
}

func on(annotations string, holds probe) effect {
	return effect{manifest: manifest{annotations: annotations}, holds: holds}
}

func (e effect) to(service string) effect { e.service = service; return e }
func (e effect) at(path string) effect    { e.path = path; return e }
func (e effect) withTLS() effect          { e.tls = true; return e }
func (e effect) likeNginx() effect        { e.compatible = true; return e }
func (e effect) beside(m manifest) effect { e.main = &m; return e }

func TestEachAnnotationHasItsEffect(t *testing.T) {
	run, wait := together(t)
	defer wait()
	var covered []string
	for _, e := range slices.Concat(accessEffects(), changeEffects(), deliveryEffects(), choiceEffects()) {
		var marked []string
		pairs := strings.Split(e.annotations, " | ")
		for i, pair := range pairs {
			if rest, starred := strings.CutPrefix(pair, "*"); starred {
				name, _, _ := strings.Cut(rest, "=")
				marked, pairs[i] = append(marked, name), rest
			}
		}
		e.annotations, covered = strings.Join(pairs, " | "), append(covered, marked...)
		manifests := []manifest{e.manifest}
		if e.main != nil {
			manifests = []manifest{*e.main, e.manifest}
		}
		run("with "+strings.Join(marked, ","), func(t *testing.T) {
			if r := newRig(t, e.compatible, nil, "", manifests...); len(r.faults) > 0 || !e.holds(r) {
				t.Errorf("%s has no effect; faults: %v", e.annotations, r.faults)
			}
		})
		for _, name := range marked {
			run("without "+name, func(t *testing.T) {
				r := newRig(t, e.compatible, nil, name, manifests...)
				if r.wait = window; e.holds(r) {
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

const secure = "https://shop.test/"

func status(want int, url string, headers ...string) probe {
	return func(r *rig) bool { return r.get(url, headers...).status == want }
}

func redirects(url, want string) probe {
	return func(r *rig) bool { return r.get(url).redirect() == want }
}

func answers(name, part string, headers ...string) probe {
	return func(r *rig) bool { return strings.Contains(r.get("/", headers...).header.Get(name), part) }
}

func sends(url, name, want string) probe {
	return func(r *rig) bool { return r.get(url).Header.Get(name) == want }
}

func reaches(url, name string, headers ...string) probe {
	return func(r *rig) bool { return r.get(url, headers...).Name == name }
}

func becomes(url, target string) probe {
	return func(r *rig) bool { return r.get(url).Target == target }
}

func all(probes ...probe) probe {
	return func(r *rig) bool { return !slices.ContainsFunc(probes, func(p probe) bool { return !p(r) }) }
}

func asks(name, want string) probe {
	return func(r *rig) bool { return r.get("/").status == 200 && r.next(r.asked).Header.Get(name) == want }
}

func showNear(r *rig) bool { r.tls.Certificates = []tls.Certificate{r.near}; return true }
func showFar(r *rig) bool  { r.tls.Certificates = []tls.Certificate{r.far}; return true }

func admits(least, most int) probe {
	return func(r *rig) bool { n := r.spread()["app"]; return n >= least && n <= most }
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func posts(size, want int) probe {
	return func(r *rig) bool {
		return r.send(http.MethodPost, "/", strings.NewReader(strings.Repeat("x", size)), "Expect: 100-continue").status == want
	}
}
