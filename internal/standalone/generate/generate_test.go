package generate

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/berth-lb/berth/internal/standalone"
)

func TestThePodSeesEveryPath(t *testing.T) {
	text, err := Pod("registry.example.com:5000/berth:1", standalone.Options{
		Paths:      []string{"/etc/berth/", "/etc/berth/more", "/srv/lb/api.yaml"},
		StateDir:   "/var/lib/berth",
		SharePorts: true,
		Metrics:    standalone.MetricsPort{Address: netip.MustParseAddrPort("[::1]:9254"), TokenFile: "/etc/token"},
		Group: standalone.Group{
			Peers:   []netip.Addr{netip.MustParseAddr("2001:db8::"), netip.MustParseAddr("192.0.2.1")},
			KeyFile: "/etc/berth.key",
			Port:    9000,
		},
	})
	var pod corev1.Pod
	if err == nil {
		err = yaml.UnmarshalStrict([]byte(text), &pod)
	}
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	container := pod.Spec.Containers[0]
	const wantCommand = "/usr/bin/berth run --filename=/etc/berth --filename=/etc/berth/more --filename=/srv/lb/api.yaml " +
		"--state-dir=/var/lib/berth --key-file=/etc/berth.key --metrics-token-file=/etc/token " +
		"--peer=2001:db8:: --peer=192.0.2.1 --heartbeat-port=9000 --share-ports --metrics=[::1]:9254"
	if got := strings.Join(container.Command, " "); got != wantCommand {
		t.Error(got)
	}
	var mounts []string
	for i, mount := range container.VolumeMounts {
		volume := pod.Spec.Volumes[i]
		if volume.Name != mount.Name || volume.HostPath.Path != mount.MountPath {
			t.Errorf("%+v is mounted as %+v", volume, mount)
		}
		mounts = append(mounts, fmt.Sprint(mount.MountPath, " ", *volume.HostPath.Type, " ", mount.ReadOnly))
	}
	wantMounts := []string{
		"/var/lib/berth DirectoryOrCreate false",
		"/etc/berth Directory true",
		"/srv/lb Directory true",
		"/etc/berth.key File true",
		"/etc/token File true",
	}
	if !slices.Equal(mounts, wantMounts) {
		t.Errorf("the mounts are %q", mounts)
	}
}
