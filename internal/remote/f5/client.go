package f5

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/secret"
	"github.com/berth-lb/berth/internal/control/remoteapi"
)

const (
	// maxReply is large enough for the list of tasks, each of which may repeat a whole declaration.
	maxReply           = 64 << 20
	connectTimeout     = 10 * time.Second
	tokenRenewalMargin = 30 * time.Second
)

// client sends authenticated requests to a BIG-IP. All requests share one token, since an account may have only 100. A
// client is not safe for concurrent use: callers hold the driver's lock.
type client struct {
	http          *http.Client
	base          string
	credentials   remoteapi.Credentials
	loginProvider string
	now           func() time.Time

	token   secret.Bytes
	renewAt time.Time
}

// reply is a response from the device.
type reply struct {
	status int
	// body is secret, because the device may echo private keys that were sent to it.
	body secret.Bytes
}

// baseURL validates the class's f5.url and returns its scheme and host. The error does not quote the URL, which may
// contain a password.
func baseURL(text string) (string, error) {
	parsed, err := url.Parse(text)
	if err != nil || parsed.Scheme != "https" || !hasOnlyHost(parsed) {
		return "", fault.New(remoteapi.ReasonRefused, "the class's f5.url is not an https URL with only a host and port").
			WithRemedy("give one such as https://bigip.example.com")
	}
	return "https://" + parsed.Host, nil
}

// hasOnlyHost reports whether a URL has a host, and no user, path, query or fragment.
func hasOnlyHost(u *url.URL) bool {
	return u.Hostname() != "" && u.User == nil && strings.Trim(u.Path, "/") == "" && u.RawQuery == "" && u.Fragment == ""
}

func newClient(settings berthv1.F5, credentials remoteapi.Credentials) (*client, error) {
	base, err := baseURL(settings.URL)
	if err != nil {
		return nil, err
	}
	if credentials.Username == "" || len(credentials.Password) == 0 {
		return nil, fault.New(remoteapi.ReasonCredentials,
			"Secret %q lacks %s or %s", settings.CredentialsSecretName, berthv1.UsernameKey, berthv1.PasswordKey).
			WithRemedy("add both, for an administrator of the BIG-IP")
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if len(credentials.CA) > 0 {
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(credentials.CA) {
			return nil, fault.New(remoteapi.ReasonCredentials,
				"ca.crt of Secret %q holds no certificate", settings.CredentialsSecretName).
				WithRemedy("give the BIG-IP's CA as PEM")
		}
	}
	return &client{
		base:          base,
		credentials:   credentials,
		loginProvider: cmp.Or(settings.LoginProvider, "tmos"),
		now:           time.Now,
		http: &http.Client{
			Transport: &http.Transport{
				TLSClientConfig: config, DialContext: (&net.Dialer{Timeout: connectTimeout}).DialContext,
				TLSHandshakeTimeout: connectTimeout, IdleConnTimeout: 3 * time.Second, // The device closes idle connections after 4 s.
			},
			// Following a redirect would send the token, the password or private keys to another URL.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}, nil
}

// call sends a request, and first logs in if the token is due for renewal. After a 401 it logs in and sends the
// request once more, since a restart of the device invalidates its tokens.
func (c *client) call(ctx context.Context, timeout time.Duration, method, path string, body []byte) (reply, error) {
	for replayed := false; ; replayed = true {
		if replayed || !c.now().Before(c.renewAt) {
			if err := c.login(ctx, timeout); err != nil {
				return reply{}, err
			}
		}
		got, err := c.send(ctx, timeout, method, path, body)
		switch {
		case err != nil:
			return reply{}, err
		case got.status == http.StatusForbidden, got.status == http.StatusUnauthorized && replayed:
			return reply{}, c.errorf(remoteapi.ReasonCredentials, "does not let the account use AS3").
				WithRemedy("give the account the Administrator role")
		case got.status != http.StatusUnauthorized:
			return got, nil
		}
	}
}

// login gets a new token and sets the time at which to renew it.
func (c *client) login(ctx context.Context, timeout time.Duration) error {
	c.token, c.renewAt = nil, time.Time{}
	// Marshal cannot fail for strings.
	body, _ := json.Marshal(map[string]string{
		"username":          c.credentials.Username,
		"password":          string(c.credentials.Password),
		"loginProviderName": c.loginProvider,
	})
	requestedAt := c.now()
	got, err := c.send(ctx, timeout, http.MethodPost, "/mgmt/shared/authn/login", body)
	if err != nil {
		return err
	}
	var granted struct {
		Token struct {
			Token   string
			Timeout int32
		}
	}
	switch {
	case got.status != http.StatusOK && bytes.Contains(got.body, []byte("maximum active login tokens")):
		return c.errorf(remoteapi.ReasonQuota, "has reached its limit of 100 login tokens for the account").
			WithRemedy("wait 20 minutes for tokens to expire, or give Berth an account of its own")
	case got.status == http.StatusUnauthorized, got.status == http.StatusForbidden, got.status == http.StatusBadRequest:
		return c.errorf(remoteapi.ReasonCredentials, "refused the login").
			WithRemedy("check username and password in the class's Secret, and f5.loginProvider")
	case got.status != http.StatusOK, json.Unmarshal(got.body, &granted) != nil, granted.Token.Token == "":
		return c.replyFault(got)
	}
	// Use the token's lifetime and not its expiry time, since the device's clock may differ from the operator's. If the
	// reply has no lifetime, assume the device's default of 20 minutes.
	lifetime := time.Duration(cmp.Or(granted.Token.Timeout, 1200)) * time.Second
	c.token = secret.Bytes(granted.Token.Token)
	c.renewAt = requestedAt.Add(lifetime - min(tokenRenewalMargin, lifetime/2))
	return nil
}

// send makes one HTTP request with the current token, if there is one, and reads the reply.
func (c *client) send(ctx context.Context, timeout time.Duration, method, path string, body []byte) (reply, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, c.base+path, bytes.NewReader(body))
	if err != nil {
		return reply{}, c.connectionFault(err)
	}
	request.Header.Set("Content-Type", "application/json")
	if c.token != nil {
		request.Header.Set("X-F5-Auth-Token", string(c.token))
	}
	response, err := c.http.Do(request)
	if err != nil {
		return reply{}, c.connectionFault(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(io.LimitReader(response.Body, maxReply))
	if err != nil {
		return reply{}, c.connectionFault(err)
	}
	return reply{response.StatusCode, text}, nil
}
