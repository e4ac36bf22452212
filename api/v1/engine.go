package v1

// ProviderSettings has a field for the settings of each provider. A class may set only the field of
// its own provider.
type ProviderSettings struct {
	// Nginx tunes provider nginx. An edit replaces the proxies.
	// +optional
	Nginx *Nginx `json:"nginx,omitempty"`

	// Traefik tunes provider traefik. An edit replaces the proxies.
	// +optional
	Traefik *Traefik `json:"traefik,omitempty"`

	// F5 names the BIG-IP that provider f5 configures, and how to log in to it.
	// +optional
	F5 *F5 `json:"f5,omitempty"`

	// GCP names the Google Cloud project that provider gcp uses, and how to log in to it.
	// +optional
	GCP *GCP `json:"gcp,omitempty"`
}

// Image is the container image of nginx or Traefik. If it names no registry, Berth adds the registry
// that it was installed with.
//
// +kubebuilder:validation:MaxLength=512
// +kubebuilder:validation:Pattern=`^[a-z0-9][-A-Za-z0-9_.:/@]*$`
type Image string

// Nginx has the settings of provider nginx.
type Nginx struct {
	// Image is the container image. It must have nginx 1.31 on its PATH. Default: nginx:1.31.
	// +optional
	Image Image `json:"image,omitempty"`

	// Workers is the number of worker processes. With a UDP listener there is always one worker, so that
	// each client has one session. Default: one for each CPU of the proxy's limit.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=256
	Workers int32 `json:"workers,omitempty"`

	// WorkerConnections is the most connections that one worker may have, to clients and backends
	// together. Default: 2048.
	// +optional
	// +kubebuilder:validation:Minimum=256
	// +kubebuilder:validation:Maximum=1048576
	WorkerConnections int32 `json:"workerConnections,omitempty"`

	// ProxyBufferKiB is the size of the buffer for a backend's response headers, which must all fit in it.
	// Default: 16.
	// +optional
	// +kubebuilder:validation:Minimum=4
	// +kubebuilder:validation:Maximum=1024
	ProxyBufferKiB int32 `json:"proxyBufferKiB,omitempty"`

	// KeepAliveSeconds is how long a client's idle connection stays open. Default: 75.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=3600
	KeepAliveSeconds int32 `json:"keepAliveSeconds,omitempty"`
}

// Traefik has the settings of provider traefik.
type Traefik struct {
	// Image is the container image. It must have Traefik 3.7 on its PATH, and /bin/sh. Default:
	// traefik:v3.7.
	// +optional
	Image Image `json:"image,omitempty"`

	// Dashboard serves Traefik's dashboard on each proxy's loopback address, where kubectl port-forward
	// can reach it. The port is in the LoadBalancer's status.engine.dashboardPort. Default: false.
	// +optional
	Dashboard bool `json:"dashboard,omitempty"`

	// IdleConnectionsPerEndpoint is how many connections to each endpoint are kept for reuse. Default: 200.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	IdleConnectionsPerEndpoint int32 `json:"idleConnectionsPerEndpoint,omitempty"`

	// KeepAliveSeconds is how long a client's idle connection stays open. Default: 75.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=3600
	KeepAliveSeconds int32 `json:"keepAliveSeconds,omitempty"`

	// LogLevel is the level of Traefik's own log. Default: ERROR.
	// +optional
	// +kubebuilder:validation:Enum=DEBUG;INFO;WARN;ERROR
	LogLevel string `json:"logLevel,omitempty"`
}

// Engine names a provider other than builtin, which may be a remote one, and has that provider's settings.
// Berth copies them from the class, so that the load balancer keeps them if the class is deleted.
type Engine struct {
	// Provider is nginx, traefik, f5 or gcp.
	Provider Provider `json:"provider"`

	ProviderSettings `json:",inline"`

	// DashboardPort is the port of Traefik's dashboard, on each proxy's loopback address.
	// +optional
	DashboardPort int32 `json:"dashboardPort,omitempty"`
}
