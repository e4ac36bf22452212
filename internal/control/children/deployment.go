package children

import (
	"math"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/berth-lb/berth/internal/control/plan"
	"github.com/berth-lb/berth/internal/feed/mount"
	"github.com/berth-lb/berth/internal/routing"
)

const (
	// unprivilegedUser is the user and group ID that a proxy runs as.
	unprivilegedUser = 65532
	// stopOverhead is the part of a pod's grace period that is not for draining. Before the drain, the proxy waits to be
	// removed from the Service. After the drain, it waits for the address to move.
	stopOverhead = 35 * time.Second
)

// deployment returns the Deployment of a load balancer's proxies, for every exposure except HostNetwork.
// The proxies stay off the excluded nodes.
func deployment(options Options, meta metav1.ObjectMeta, serving *plan.Serving, replicas int32, excluded []string) *appsv1.Deployment {
	spec := podSpec(options, serving, routing.AdminPort)
	spec.Affinity = affinity(meta.Name, serving, excluded)
	spec.Containers[0].Env = append(spec.Containers[0].Env, envFromField("POD_IPS", "status.podIPs"))
	useEngineImage(&spec, options, serving.Engine)
	return &appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{
		Replicas: &replicas,
		Selector: selector(meta.Name),
		Strategy: appsv1.DeploymentStrategy{
			Type:          appsv1.RollingUpdateDeploymentStrategyType,
			RollingUpdate: &appsv1.RollingUpdateDeployment{MaxUnavailable: new(intstr.FromInt32(0)), MaxSurge: new(intstr.FromInt32(1))},
		},
		// This gives kube-proxy and the speaker time to notice the new proxy before the old one is told to stop.
		MinReadySeconds: 2,
		// Keep no old ReplicaSet. If an edit is undone, Kubernetes would reuse the old ReplicaSet, which would move
		// pods to other nodes, and the address with them. A new ReplicaSet keeps the pods on their nodes.
		RevisionHistoryLimit: new(int32(0)),
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: meta.Labels},
			Spec:       spec,
		},
	}}
}

// envFromField returns an environment variable that the kubelet sets from a field of the pod.
func envFromField(name, fieldPath string) corev1.EnvVar {
	return corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: fieldPath}}}
}

// podSpec returns the part of a proxy's pod that is the same for every exposure. The spec contains no addresses, routes or
// listeners, so changing those replaces no pod. A Service can reach a listener's port even if the container does not declare it.
func podSpec(options Options, serving *plan.Serving, adminPort int32) corev1.PodSpec {
	// A drain takes up to twice the drainTimeout, because a connection that arrives during the first timeout gets a full one too.
	gracePeriod := 2*serving.DrainTimeout() + stopOverhead
	spec := corev1.PodSpec{
		ServiceAccountName:            ServiceAccount,
		AutomountServiceAccountToken:  new(false),
		EnableServiceLinks:            new(false),
		PriorityClassName:             options.PriorityClass,
		TerminationGracePeriodSeconds: new(int64(math.Ceil(gracePeriod.Seconds()))),
		NodeSelector:                  serving.Settings.NodeSelector,
		Tolerations:                   serving.Settings.Tolerations,
		// DNS is needed for ExternalName backends, but not for the feed. With the usual ndots of 5,
		// example.com would first be tried as the Service example in a namespace com.
		DNSPolicy: corev1.DNSClusterFirst,
		DNSConfig: &corev1.PodDNSConfig{Options: []corev1.PodDNSConfigOption{{Name: "ndots", Value: new("1")}}},
		SecurityContext: &corev1.PodSecurityContext{
			RunAsNonRoot:   new(true),
			RunAsUser:      new(int64(unprivilegedUser)),
			RunAsGroup:     new(int64(unprivilegedUser)),
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			// This lets the proxy listen on 80 and 443 in its own network namespace with no capability.
			Sysctls: []corev1.Sysctl{{Name: "net.ipv4.ip_unprivileged_port_start", Value: "0"}},
		},
		Containers: []corev1.Container{container(options, serving, adminPort)},
		Volumes: []corev1.Volume{
			{Name: "feed", VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{
				{ConfigMap: &corev1.ConfigMapProjection{LocalObjectReference: corev1.LocalObjectReference{Name: FeedName}}},
				{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Audience: mount.Audience, Path: mount.TokenFile}},
			}}}},
			{Name: "state", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}}},
		},
	}
	for _, secret := range options.ImagePullSecrets {
		spec.ImagePullSecrets = append(spec.ImagePullSecrets, corev1.LocalObjectReference{Name: secret})
	}
	return spec
}

// container returns the container that runs berth-proxy.
func container(options Options, serving *plan.Serving, adminPort int32) corev1.Container {
	probe := func(path string) corev1.ProbeHandler {
		return corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromInt32(adminPort)}}
	}
	resources := plan.Requirements(serving.Settings.Resources)
	result := corev1.Container{
		Name:            "proxy",
		Image:           options.Image,
		ImagePullPolicy: options.ImagePullPolicy,
		Command:         []string{"/usr/bin/berth-proxy"},
		Args:            []string{"-drain-timeout=" + serving.DrainTimeout().String()},
		Ports:           []corev1.ContainerPort{{Name: "admin", ContainerPort: adminPort}},
		Resources:       resources,
		// There is no readiness probe: an overloaded proxy would fail it, and taking that proxy out only overloads the next.
		// The kubelet restarts a proxy that is not ready after an hour, or that fails /healthz for about two minutes.
		StartupProbe:  &corev1.Probe{ProbeHandler: probe("/readyz"), PeriodSeconds: 1, TimeoutSeconds: 5, FailureThreshold: 3600},
		LivenessProbe: &corev1.Probe{ProbeHandler: probe("/healthz"), PeriodSeconds: 20, TimeoutSeconds: 20, FailureThreshold: 6},
		SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false),
			ReadOnlyRootFilesystem:   new(true),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		VolumeMounts: []corev1.VolumeMount{
			{Name: "feed", MountPath: mount.SourceDir, ReadOnly: true},
			{Name: "state", MountPath: mount.StateDir},
		},
	}
	if limit, limited := resources.Limits[corev1.ResourceMemory]; limited {
		result.Args = append(result.Args, "-memory-limit="+strconv.FormatInt(limit.Value(), 10))
	}
	if limit, limited := resources.Limits[corev1.ResourceCPU]; limited {
		// Go never picks a GOMAXPROCS below 2, but a second thread only uses up a small CPU quota sooner. limit.Value rounds up.
		result.Env = []corev1.EnvVar{{Name: "GOMAXPROCS", Value: strconv.FormatInt(max(limit.Value(), 1), 10)}}
	}
	// An admission webhook may change the memory limit, so the proxy also gets the real limit from the kubelet.
	result.Env = append(result.Env, corev1.EnvVar{Name: "MEMORY_LIMIT", ValueFrom: &corev1.EnvVarSource{
		ResourceFieldRef: &corev1.ResourceFieldSelector{Resource: "limits.memory", Divisor: resource.MustParse("1")},
	}})
	return result
}

// affinity puts the proxies of one revision, which are those of one ReplicaSet, on different nodes. It also makes each
// new proxy prefer the node of an old proxy, so that a rollout moves no address.
func affinity(name string, serving *plan.Serving, excluded []string) *corev1.Affinity {
	revision := []string{appsv1.DefaultDeploymentUniqueLabelKey}
	return &corev1.Affinity{
		NodeAffinity: nodeAffinity(serving, excluded),
		PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
			{LabelSelector: selector(name), TopologyKey: corev1.LabelHostname, MatchLabelKeys: revision},
		}},
		PodAffinity: &corev1.PodAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{{
			Weight:          100,
			PodAffinityTerm: corev1.PodAffinityTerm{LabelSelector: selector(name), TopologyKey: corev1.LabelHostname, MismatchLabelKeys: revision},
		}}},
	}
}

const (
	// programDir is where the init container copies berth-proxy to.
	programDir = "/berth"
	// noRegistry is the install's default image prefix. It means that the images were imported on each node.
	noRegistry = "localhost"
)

// useEngineImage changes a proxy pod to run the image of nginx or Traefik. An init container copies berth-proxy into a shared
// volume, and berth-proxy then starts the engine. For the builtin provider, useEngineImage does nothing.
func useEngineImage(spec *corev1.PodSpec, options Options, engine plan.EngineConfig) {
	if engine.Provider == "" {
		return
	}
	proxy := &spec.Containers[0]
	volume := corev1.Volume{Name: "program", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}
	install := corev1.Container{
		Name:                     "install",
		Image:                    options.Image,
		ImagePullPolicy:          options.ImagePullPolicy,
		Command:                  []string{"/usr/bin/berth-proxy", "-install=" + programDir},
		Resources:                proxy.Resources,
		SecurityContext:          proxy.SecurityContext.DeepCopy(),
		TerminationMessagePolicy: proxy.TerminationMessagePolicy,
		VolumeMounts:             []corev1.VolumeMount{{Name: volume.Name, MountPath: programDir}},
	}
	if spec.HostNetwork {
		// On the host network, the copy of berth-proxy needs a file capability to listen on ports below 1024.
		// Only root can set one. The volume is in memory, because a disk that is mounted nosuid would ignore it.
		install.Command = append(install.Command, "-install-capability")
		install.SecurityContext.RunAsUser = new(int64(0))
		install.SecurityContext.RunAsNonRoot = new(false)
		install.SecurityContext.Capabilities.Add = []corev1.Capability{"SETFCAP"}
		volume.EmptyDir.Medium = corev1.StorageMediumMemory
	}
	spec.InitContainers = []corev1.Container{install}
	spec.Volumes = append(spec.Volumes, volume)
	proxy.Image = options.withRegistry(engine.Image)
	proxy.Command = []string{programDir + "/berth-proxy"}
	proxy.ImagePullPolicy = corev1.PullIfNotPresent
	proxy.Args = append(proxy.Args, "-provider="+string(engine.Provider), "-engine-settings="+engine.Settings)
	proxy.VolumeMounts = append(proxy.VolumeMounts, corev1.VolumeMount{Name: volume.Name, MountPath: programDir, ReadOnly: true})
}

// withRegistry prefixes an image with the install's registry, unless the image already names a registry.
func (o Options) withRegistry(image string) string {
	registry := o.Registry
	if registry == "" {
		name, _, _ := strings.Cut(o.Image, "@")
		registry = name[:max(strings.LastIndex(name, "/"), 0)]
	}
	// As in a container runtime, the part before the first slash is a registry if it has a dot or a port, or is
	// localhost.
	first, _, nested := strings.Cut(image, "/")
	namesRegistry := nested && (strings.ContainsAny(first, ".:") || first == noRegistry)
	if registry == "" || registry == noRegistry || namesRegistry {
		return image
	}
	return strings.TrimSuffix(registry, "/") + "/" + image
}
