package traefik

// The types in this file follow the JSON schema of Traefik's dynamic configuration. Each JSON tag is the wire name that
// Traefik expects, and many Go names are shorter.

// dynamic is the part of Traefik's dynamic configuration that Berth uses.
type dynamic struct {
	HTTP struct {
		Routers     map[string]router     `json:"routers,omitempty"`
		Middlewares map[string]middleware `json:"middlewares,omitempty"`
		Services    map[string]service    `json:"services,omitempty"`
		Transports  map[string]transport  `json:"serversTransports,omitempty"`
	} `json:"http"`
	TCP streams `json:"tcp,omitzero"`
	UDP streams `json:"udp,omitzero"`
	TLS struct {
		Certificates []keyPair        `json:"certificates,omitempty"`
		Stores       map[string]store `json:"stores,omitempty"`
	} `json:"tls,omitzero"`
}

// streams is the TCP or the UDP section.
type streams struct {
	Routers     map[string]router          `json:"routers,omitempty"`
	Middlewares map[string]middleware      `json:"middlewares,omitempty"`
	Services    map[string]service         `json:"services,omitempty"`
	Transports  map[string]streamTransport `json:"serversTransports,omitempty"`
}

type router struct {
	// EntryPoints must not be empty, which to Traefik means all entry points.
	EntryPoints []string   `json:"entryPoints"`
	Rule        string     `json:"rule,omitempty"`
	Priority    int        `json:"priority,omitempty"`
	Middlewares []string   `json:"middlewares,omitempty"`
	Service     string     `json:"service"`
	TLS         *routerTLS `json:"tls,omitempty"`
}

type routerTLS struct {
	Passthrough  bool   `json:"passthrough,omitempty"`
	CertResolver string `json:"certResolver,omitempty"`
}

type middleware struct {
	BasicAuth        *basicAuth        `json:"basicAuth,omitempty"`
	IPAllowList      *ipAllowList      `json:"ipAllowList,omitempty"`
	RedirectScheme   *redirectScheme   `json:"redirectScheme,omitempty"`
	RedirectRegex    *redirectRegex    `json:"redirectRegex,omitempty"`
	ReplacePathRegex *replacePathRegex `json:"replacePathRegex,omitempty"`
	Headers          *headers          `json:"headers,omitempty"`
	RequestModifier  *headerModifier   `json:"requestHeaderModifier,omitempty"`
	ResponseModifier *headerModifier   `json:"responseHeaderModifier,omitempty"`
	Retry            *retry            `json:"retry,omitempty"`
}

type basicAuth struct {
	Users        []string `json:"users"`
	Realm        string   `json:"realm,omitempty"`
	RemoveHeader bool     `json:"removeHeader,omitempty"`
}

type ipAllowList struct {
	SourceRange      []string   `json:"sourceRange"`
	RejectStatusCode int        `json:"rejectStatusCode,omitempty"`
	IPStrategy       ipStrategy `json:"ipStrategy,omitzero"`
}

type ipStrategy struct {
	ExcludedIPs []string `json:"excludedIPs"`
}

type redirectScheme struct {
	Scheme    string `json:"scheme"`
	Port      string `json:"port"`
	Permanent bool   `json:"permanent"`
}

type redirectRegex struct {
	replacePathRegex
	Permanent bool `json:"permanent"`
}

type replacePathRegex struct {
	Regex       string `json:"regex"`
	Replacement string `json:"replacement"`
}

// headers is Traefik's middleware that sets headers. An empty value removes the header.
type headers struct {
	Request  map[string]string `json:"customRequestHeaders,omitempty"`
	Response map[string]string `json:"customResponseHeaders,omitempty"`
}

type headerModifier struct {
	Set map[string]string `json:"set,omitempty"`
	Add map[string]string `json:"add,omitempty"`
}

type retry struct {
	Attempts int `json:"attempts"`
}

type service struct {
	Middlewares  []string      `json:"middlewares,omitempty"`
	LoadBalancer *loadBalancer `json:"loadBalancer,omitempty"`
	Weighted     *weighted     `json:"weighted,omitempty"`
}

type loadBalancer struct {
	Servers   []server `json:"servers,omitempty"`
	Strategy  string   `json:"strategy,omitempty"`
	Transport string   `json:"serversTransport,omitempty"`
}

// server has a URL for HTTP, and an address for TCP and UDP.
type server struct {
	URL     string `json:"url,omitempty"`
	Address string `json:"address,omitempty"`
}

type weighted struct {
	Services []share `json:"services"`
}

// share is one service of a weighted mix.
type share struct {
	Name   string `json:"name"`
	Weight uint32 `json:"weight"`
}

type transport struct {
	ServerName         string    `json:"serverName,omitempty"`
	InsecureSkipVerify bool      `json:"insecureSkipVerify,omitempty"`
	RootCAs            []string  `json:"rootCAs,omitempty"`
	Certificates       []keyPair `json:"certificates,omitempty"`
	DisableHTTP2       bool      `json:"disableHTTP2,omitempty"`
	MaxIdle            int       `json:"maxIdleConnsPerHost"`
	Timeouts           timeouts  `json:"forwardingTimeouts"`
}

type timeouts struct {
	Dial           string `json:"dialTimeout"`
	ResponseHeader string `json:"responseHeaderTimeout"`
	Idle           string `json:"idleConnTimeout"`
}

type streamTransport struct {
	DialTimeout      string `json:"dialTimeout"`
	TerminationDelay string `json:"terminationDelay"`
	ProxyProtocol    struct {
		Version uint8 `json:"version"`
	} `json:"proxyProtocol,omitzero"`
}

// keyPair holds a certificate chain and its key, as PEM. Traefik would read any other text as a file name.
type keyPair struct {
	Chain string `json:"certFile"`
	Key   string `json:"keyFile"`
}

// store is a TLS store, which holds the certificate for clients whose server name matches no other.
type store struct {
	Default keyPair `json:"defaultCertificate"`
}
