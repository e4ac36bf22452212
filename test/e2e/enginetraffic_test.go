//go:build e2e && verify

package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

func TestATeamSeesItsTrafficThroughNginxAndTraefik(t *testing.T) {
	t.Parallel()
	for _, provider := range []berthv1.Provider{"nginx", "traefik"} {
		t.Run(string(provider), func(t *testing.T) {
			t.Parallel()
			c := withBerth(t)
			blog, owner := c.newTeam("blog", "edit"), c.newTeam("owner", "edit")
			selector := &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: blog.namespace}}
			class := c.newClass("counted", berthv1.LoadBalancerClassSpec{Provider: provider, AllowSharing: true})
			shared := owner.startWebApp(class, berthv1.Settings{IngressNamespaces: selector, AccessLog: new(true), Replicas: new(int32(1))})
			blog.deployEcho("blog", 1)
			blog.expose("wrong-port", "blog", 9090, 1)
			for name, service := range map[string]string{"good": "blog", "wrong": "wrong-port"} {
				ingress := owner.ingress(name, "web", rule(name+".blog.test", prefix("/", service)))
				ingress.Namespace = blog.namespace
				blog.create(ingress)
			}
			shared.address = owner.awaitReady(shared.web)

			for command, parts := range map[string][]string{
				"status": {"/good: healthy", `[\d.]+ req/s, 0% errors`, "/wrong: failing", `connection refused by \S+:9090`, "100% errors"},
				"logs":   {`"host":"good.blog.test"`, `request failed.*connection refused by \S+:9090`},
			} {
				eventually(t, "berth "+command, func() error {
					for _, host := range []string{appHost, "good.blog.test", "wrong.blog.test"} {
						if _, err := get(shared.address, "http://"+host+"/").send(); err != nil {
							return err
						}
					}
					output, _ := c.berthAs(blog, command)
					if strings.Contains(output, appHost) {
						t.Fatalf("berth %s shows another team's route:\n%s", command, output)
					}
					for _, part := range parts {
						if !regexp.MustCompile(part).MatchString(output) {
							return fmt.Errorf("want %q, got\n%s", part, output)
						}
					}
					return nil
				})
			}
		})
	}
}
