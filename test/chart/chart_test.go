// Package chart tests what the Helm chart renders. test/e2e installs it.
package chart

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/berth-lb/berth/internal/base/version"
)

// object has the fields that these tests read.
type object struct {
	Kind     string            `json:"kind"`
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		Template corev1.PodTemplateSpec `json:"template"`
	} `json:"spec"`
}

func template(values ...string) *exec.Cmd {
	args := []string{"template", "lb", "../../deploy/chart", "--namespace", "edge"}
	for _, value := range values {
		args = append(args, "--set", value)
	}
	return exec.Command("../../tools/helm", args...)
}

// render returns the objects by KIND/NAME.
func render(t *testing.T, values ...string) map[string]object {
	t.Helper()
	command := template(values...)
	command.Stderr = t.Output()
	output, err := command.Output()
	if err != nil {
		t.Fatal(err)
	}
	objects := map[string]object{}
	for document := range strings.SplitSeq(string(output), "\n---\n") {
		var o object
		if err := yaml.Unmarshal([]byte(document), &o); err != nil {
			t.Fatalf("%v in:\n%s", err, document)
		}
		objects[o.Kind+"/"+o.Metadata.Name] = o
	}
	return objects
}

func TestImageIsTheOneThatMakeBuilds(t *testing.T) {
	objects := render(t)
	for _, name := range []string{"Deployment/berth-operator", "DaemonSet/berth-speaker"} {
		if got, want := objects[name].Spec.Template.Spec.Containers[0].Image, "localhost/berth:"+version.Release; got != want {
			t.Errorf("%s runs %s, want %s", name, got, want)
		}
	}
}

func TestValuesReachEveryPod(t *testing.T) {
	digest := "sha256:" + strings.Repeat("a", 64)
	values := []string{
		"registry=registry.test:5000/platform/", "image.tag=next", "image.digest=" + digest, "image.pullPolicy=Always",
		"imagePullSecrets[0].name=one", "imagePullSecrets[1].name=two", "proxy.priorityClassName=high", "defaultClass.create=false",
		"gatewayAliases.enabled=false", "gatewayAliases.clusterDomain=corp.test",
	}
	for _, part := range []string{"operator", "speaker"} {
		values = append(values, part+".nodeSelector.role="+part, part+".tolerations[0].key="+part,
			part+".priorityClassName="+part, part+".resources.limits.memory=1Gi", part+".podAnnotations.part="+part)
	}
	objects := render(t, values...)
	image := "registry.test:5000/platform/berth:next@" + digest

	for part, name := range map[string]string{"operator": "Deployment/berth-operator", "speaker": "DaemonSet/berth-speaker"} {
		pod := objects[name].Spec.Template
		container := pod.Spec.Containers[0]
		for value, applied := range map[string]bool{
			"the namespace":     objects[name].Metadata.Namespace == "edge",
			"image":             container.Image == image && container.ImagePullPolicy == corev1.PullAlways,
			"imagePullSecrets":  slices.Equal(pod.Spec.ImagePullSecrets, []corev1.LocalObjectReference{{Name: "one"}, {Name: "two"}}),
			"nodeSelector":      pod.Spec.NodeSelector["role"] == part,
			"tolerations":       slices.Equal(pod.Spec.Tolerations, []corev1.Toleration{{Key: part}}),
			"priorityClassName": pod.Spec.PriorityClassName == part,
			"resources":         container.Resources.Limits.Memory().String() == "1Gi",
			"podAnnotations":    pod.Annotations["part"] == part,
		} {
			if !applied {
				t.Errorf("%s did not reach %s: %+v", value, name, pod)
			}
		}
	}
	want := []string{
		"--namespace=edge", "--proxy-image=" + image, "--proxy-image-pull-policy=Always", "--image-pull-secret=one",
		"--image-pull-secret=two", "--proxy-priority-class=high", "--memory-limit=$(MEMORY_LIMIT)", "--create-default-class=false",
		"--gateway-aliases=false", "--cluster-domain=corp.test",
	}
	if got := objects["Deployment/berth-operator"].Spec.Template.Spec.Containers[0].Args; !slices.Equal(got, want) {
		t.Errorf("the operator's arguments are %q, want %q", got, want)
	}
}

func TestUninstallKeepsWhatClaimsAndProxiesNeed(t *testing.T) {
	var kept []string
	for name, o := range render(t) {
		if o.Metadata.Annotations["helm.sh/resource-policy"] == "keep" {
			kept = append(kept, name)
		}
	}
	slices.Sort(kept)
	want := []string{
		"CustomResourceDefinition/addresspools.berth.dev", "CustomResourceDefinition/loadbalancerclaims.berth.dev",
		"CustomResourceDefinition/loadbalancerclasses.berth.dev", "CustomResourceDefinition/loadbalancers.berth.dev",
		"Service/berth-feed", "ServiceAccount/berth-proxy",
	}
	if !slices.Equal(kept, want) {
		t.Errorf("kept are %q, want %q", kept, want)
	}
}

func TestCRDsAndAggregationCanBeLeftOut(t *testing.T) {
	objects := render(t, "crds.install=false", "tenantRoles.aggregate=false")
	if _, found := objects["ClusterRole/berth-claims-edit"]; !found {
		t.Error("berth-claims-edit is missing, so an admin cannot bind it")
	}
	for name, o := range objects {
		if o.Kind == "CustomResourceDefinition" {
			t.Errorf("%s is still there", name)
		}
		for label := range o.Metadata.Labels {
			if strings.Contains(label, "aggregate-to") {
				t.Errorf("%s still has the label %s", name, label)
			}
		}
	}
}

func TestMistakenValuesAreRefusedByName(t *testing.T) {
	for value, named := range map[string]string{
		"prefix=registry.test":           "prefix",
		"registry=https://registry.test": "/registry",
		"image.pullPolicy=Sometimes":     "/image/pullPolicy",
		"imagePullSecrets[0]=name":       "/imagePullSecrets/0",
	} {
		if output, err := template(value).CombinedOutput(); err == nil || !strings.Contains(string(output), named) {
			t.Errorf("--set %s: got %v and %.200q, want a refusal that names %s", value, err, output, named)
		}
	}
}
