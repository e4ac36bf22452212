package children

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/control/plan"
)

func render(t *testing.T, settings string) Children {
	t.Helper()
	serving := &plan.Serving{
		Addresses: []plan.Address{{IP: netip.MustParseAddr("192.0.2.1")}},
		Settings:  berthv1.Settings{Replicas: new(int32(1)), Resources: &berthv1.Resources{}},
	}
	if err := yaml.UnmarshalStrict([]byte(settings), &serving.Settings); err != nil {
		t.Fatal(err)
	}
	balancer := &plan.Balancer{Object: &berthv1.LoadBalancer{}, Claim: &plan.Claim{Stored: &berthv1.LoadBalancerClaim{}}, Serving: serving}
	return Render(Options{}, balancer, nil, nil, nil)
}

func TestAProxyIsToldItsLimits(t *testing.T) {
	const fromKubelet = "MEMORY_LIMIT=limits.memory POD_IPS=status.podIPs"
	for settings, want := range map[string]string{
		"{}": "[-drain-timeout=1m0s] [" + fromKubelet + "] grace 155",
		"{drainTimeout: 1h, resources: {limits: {cpu: 50m, memory: 50Mi}}}": "[-drain-timeout=1h0m0s -memory-limit=52428800] " +
			"[GOMAXPROCS=1 " + fromKubelet + "] grace 7235",
		"{drainTimeout: 300ms, resources: {limits: {cpu: 2001m}}}": "[-drain-timeout=300ms] [GOMAXPROCS=3 " + fromKubelet + "] grace 36",
		"{drainTimeout: 0s, resources: {limits: {cpu: 2}}}":        "[-drain-timeout=0s] [GOMAXPROCS=2 " + fromKubelet + "] grace 35",
	} {
		pod := render(t, settings).Deployment.Spec.Template.Spec
		var environment []string
		for _, variable := range pod.Containers[0].Env {
			switch from := variable.ValueFrom; {
			case from == nil:
			case from.FieldRef != nil:
				variable.Value = from.FieldRef.FieldPath
			default:
				variable.Value = from.ResourceFieldRef.Resource
			}
			environment = append(environment, variable.Name+"="+variable.Value)
		}
		if got := fmt.Sprintf("%v %v grace %d", pod.Containers[0].Args, environment, *pod.TerminationGracePeriodSeconds); got != want {
			t.Errorf("%s gave %s, want %s", settings, got, want)
		}
	}
}

func TestFrontendSettingsReachTheServiceAndReplaceNoPod(t *testing.T) {
	children := render(t, `{trustedProxies: [10.0.0.0/8], accessLog: true, listeners: [
		{name: web, protocol: HTTPS, port: 443, proxyProtocol: true},
		{name: tcp, protocol: TCP, port: 53}, {name: udp, protocol: UDP, port: 53}]}`)
	if diff := cmp.Diff(render(t, "{}").Deployment, children.Deployment); diff != "" {
		t.Errorf("the Deployment changed:\n%s", diff)
	}
	var inService, inSlice []string
	for _, port := range children.Service.Spec.Ports {
		inService = append(inService, fmt.Sprintf("%s %d/%s", port.Name, port.Port, port.Protocol))
	}
	for _, port := range children.Slices[0].Ports {
		inSlice = append(inSlice, fmt.Sprintf("%s %d/%s", *port.Name, *port.Port, *port.Protocol))
	}
	if want := []string{"web 443/TCP", "tcp 53/TCP", "udp 53/UDP"}; !slices.Equal(inService, want) || !slices.Equal(inSlice, want) {
		t.Errorf("the Service has %q and its slice %q, want %q", inService, inSlice, want)
	}
}
