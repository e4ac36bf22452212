package children

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestEnginesImagesFollowTheRegistryPrefix(t *testing.T) {
	for _, each := range []struct {
		options     Options
		image, want string
	}{
		{Options{Image: "localhost/berth:1"}, "nginx:1", "nginx:1"},
		{Options{Image: "r.test:5000/team/berth:1@sha256:0"}, "nginx:1", "r.test:5000/team/nginx:1"},
		{Options{Image: "r.test/lb/berth:1", Registry: "r.test/"}, "mirror/nginx:1", "r.test/mirror/nginx:1"},
		{Options{Image: "r.test/berth:1"}, "other.test/nginx:1", "other.test/nginx:1"},
		{Options{Image: "r.test/berth:1"}, "localhost/nginx:1", "localhost/nginx:1"},
	} {
		if got := each.options.withRegistry(each.image); got != each.want {
			t.Errorf("%s with %+v is %s, want %s", each.image, each.options, got, each.want)
		}
	}
}

func TestAnEngineThatCannotStartSaysWhy(t *testing.T) {
	problem := Diagnose(nil, []Proxy{{Pod: &corev1.Pod{}, Failure: "no such module"}})
	if problem == nil || problem.Waiting || !strings.HasSuffix(problem.Cause, "cannot start: no such module") {
		t.Errorf("got %+v", problem)
	}
}
