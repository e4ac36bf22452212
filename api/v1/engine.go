package v1

// Engines holds a class's settings for its provider. Only those of that provider may be set.
type Engines struct {
	// Nginx tunes provider nginx. Edits replace the proxies.
	// +optional
	Nginx *Nginx `json:"nginx,omitempty"`

	// Traefik tunes provider traefik. Edits replace the proxies.
	// +optional
	Traefik *Traefik `json:"traefik,omitempty"`

	// F5 says which BIG-IP provider f5 programs.
	// +optional
	F5 *F5 `json:"f5,omitempty"`

	// GCP says which Google Cloud project provider gcp programs.
	// +optional
	GCP *GCP `json:"gcp,omitempty"`
}

// Image is an engine's container image. One that names no registry gets the install's registry prefix.
//
// +kubebuilder:validation:MaxLength=512
// +kubebuilder:validation:Pattern=`^[a-z0-9][-A-Za-z0-9_.:/@]*$`
type Image string

// Nginx is the settings of provider nginx.
type Nginx struct {
	// Image must have nginx 1.31 on its PATH. Default: nginx:1.31.
	// +optional
	Image Image `json:"image,omitempty"`

	// Workers is the number of worker processes. Default: one for each CPU of the proxy's limit.
	// With a UDP listener it is always 1, so that a client has one session.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=256
	Workers int32 `json:"workers,omitempty"`

	// WorkerConnections is the most connections of one worker, to clients and backends together. Default: 2048.
	// +optional
	// +kubebuilder:validation:Minimum=256
	// +kubebuilder:validation:Maximum=1048576
	WorkerConnections int32 `json:"workerConnections,omitempty"`

	// ProxyBufferKiB must hold a response's headers. Default: 16.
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

// Traefik is the settings of provider traefik.
type Traefik struct {
	// Image must have Traefik 3.7 on its PATH, and /bin/sh. Default: traefik:v3.7.
	// +optional
	Image Image `json:"image,omitempty"`

	// Dashboard serves Traefik's dashboard on each proxy's loopback address, for kubectl
	// port-forward. The port is in the LoadBalancer's status.engine. Default: false.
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

	// LogLevel is that of Traefik's own log. Default: ERROR.
	// +optional
	// +kubebuilder:validation:Enum=DEBUG;INFO;WARN;ERROR
	LogLevel string `json:"logLevel,omitempty"`
}

// Engine is what serves a load balancer in place of the builtin proxy. It is kept from its class, so that deleting that changes nothing.
type Engine struct {
	// Provider is any but builtin.
	Provider Provider `json:"provider"`

	Engines `json:",inline"`

	// DashboardPort is where Traefik's dashboard is, on each proxy's loopback address.
	// +optional
	DashboardPort int32 `json:"dashboardPort,omitempty"`
}
