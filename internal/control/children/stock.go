package children

import (
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-lb/berth/internal/control/plan"
)

const (
	programDir = "/berth"
	// noRegistry is the install's default prefix, for images that were imported on each node.
	noRegistry = "localhost"
)

// runStock turns a proxy pod into one that runs the engine's own image, with berth-proxy copied in.
func runStock(spec *corev1.PodSpec, options Options, stock plan.Stock) {
	if stock.Provider == "" {
		return
	}
	proxy := &spec.Containers[0]
	volume := corev1.Volume{Name: "program", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}
	install := corev1.Container{
		Name: "install", Image: options.Image, ImagePullPolicy: options.ImagePullPolicy,
		Command: []string{"/usr/bin/berth-proxy", "-install=" + programDir}, Resources: proxy.Resources,
		SecurityContext: proxy.SecurityContext.DeepCopy(), TerminationMessagePolicy: proxy.TerminationMessagePolicy,
		VolumeMounts: []corev1.VolumeMount{{Name: volume.Name, MountPath: programDir}},
	}
	if spec.HostNetwork {
		// Only root can set a file capability, and a disk mounted nosuid would ignore it.
		install.Command = append(install.Command, "-install-capability")
		install.SecurityContext.RunAsUser, install.SecurityContext.RunAsNonRoot = new(int64(0)), new(false)
		install.SecurityContext.Capabilities.Add = []corev1.Capability{"SETFCAP"}
		volume.EmptyDir.Medium = corev1.StorageMediumMemory
	}
	spec.InitContainers, spec.Volumes = []corev1.Container{install}, append(spec.Volumes, volume)
	proxy.Image, proxy.Command = options.prefixed(stock.Image), []string{programDir + "/berth-proxy"}
	proxy.ImagePullPolicy = corev1.PullIfNotPresent
	proxy.Args = append(proxy.Args, "-provider="+string(stock.Provider), "-engine-settings="+stock.Settings)
	proxy.VolumeMounts = append(proxy.VolumeMounts, corev1.VolumeMount{Name: volume.Name, MountPath: programDir, ReadOnly: true})
}

// prefixed puts an image under the install's registry, unless it names one of its own.
func (o Options) prefixed(image string) string {
	registry := o.Registry
	if registry == "" {
		name, _, _ := strings.Cut(o.Image, "@")
		registry = name[:max(strings.LastIndex(name, "/"), 0)]
	}
	first, _, nested := strings.Cut(image, "/")
	if registry == "" || registry == noRegistry || nested && (strings.ContainsAny(first, ".:") || first == noRegistry) {
		return image
	}
	return strings.TrimSuffix(registry, "/") + "/" + image
}
